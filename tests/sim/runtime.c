/* The simulated runtime. */
#include "tests/sim/support.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <string.h>

cudaError_t cudaMallocAsync_ptsz(void **pointer, size_t size, cudaStream_t stream);
cudaError_t cudaFreeAsync_ptsz(void *pointer, cudaStream_t stream);

static bool is_active(CUdevice device)
{
    unsigned flags;
    int active;

    ok(cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active;
}

TEST(the_runtime_starts_late_and_looks_everything_up, .environment = "GPUSIM_DEVICES=2")
{
    int count, device;
    void *block;

    expect_that(gpusim_calls(NULL), ==, 0);
    ok(cudaGetDeviceCount(&count));
    ok(cudaGetDevice(&device));
    expect(count == 2 && device == 0 && !is_active(0));
    expect_that(gpusim_calls("cuGetProcAddress"), >, 100);

    ok(cudaSetDevice(1));
    ok(cudaMalloc(&block, PAGE));
    ok(cudaGetDevice(&device));
    expect(device == 1 && !is_active(0) && gpusim_used_bytes(1) == PAGE);
    expect_that(cudaSetDevice(2), ==, cudaErrorInvalidDevice);
}

TEST(the_runtime_uses_a_context_that_the_program_made)
{
    CUcontext context;
    void *block;

    ok(cuInit(0));
    ok(cuCtxCreate(&context, NULL, 0, 0));
    ok(cudaMalloc(&block, PAGE));
    ok(cuCtxDestroy(context));
    expect(!is_active(0) && gpusim_used_bytes(0) == 0);
}

TEST(bytes_pass_through_every_kind_of_memory)
{
    char sent[] = "through every kind", received[sizeof sent];
    void *blocks[7];
    size_t pitch;
    cudaStream_t stream;
    cudaMemPool_t pool;
    cudaEvent_t done;

    ok(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    ok(cudaEventCreate(&done));
    ok(cudaDeviceGetDefaultMemPool(&pool, 0));
    ok(cudaMallocHost(&blocks[0], sizeof sent));
    ok(cudaMalloc(&blocks[1], sizeof sent));
    ok(cudaMallocPitch(&blocks[2], &pitch, sizeof sent, 2));
    ok(cudaMallocManaged(&blocks[3], sizeof sent, cudaMemAttachGlobal));
    ok(cudaMallocAsync(&blocks[4], sizeof sent, stream));
    ok(cudaMallocFromPoolAsync(&blocks[5], sizeof sent, pool, stream));
    ok(cudaHostAlloc(&blocks[6], sizeof sent, cudaHostAllocPortable));

    memcpy(blocks[0], sent, sizeof sent);
    for (int i = 1; i < 7; i++)
        ok(cudaMemcpyAsync(blocks[i], blocks[i - 1], sizeof sent, cudaMemcpyDefault, stream));
    ok(cudaEventRecord(done, stream));
    expect_that(cudaEventQuery(done), ==, cudaErrorNotReady);
    ok(cudaStreamWaitEvent(NULL, done, 0));
    ok(cudaMemcpy(received, blocks[6], sizeof sent, cudaMemcpyHostToHost));
    expect(strcmp(received, sent) == 0 && pitch == 512);

    for (int i = 1; i < 5; i++)
        ok(cudaFree(blocks[i]));
    ok(cudaFreeAsync(blocks[5], stream));
    ok(cudaFreeHost(blocks[0]));
    ok(cudaDeviceSynchronize());
    expect(gpusim_used_bytes(0) == 0 && cudaGetLastError() == cudaSuccess);
}

TEST(the_ptsz_calls_use_the_per_thread_stream)
{
    cudaGraph_t graph;
    size_t nodes;
    void *block;

    ok(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    ok(cudaMallocAsync_ptsz(&block, 1, NULL));
    ok(cudaFreeAsync_ptsz(block, NULL));
    ok(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    ok(cuGraphGetNodes(graph, NULL, &nodes));
    expect_that(nodes, ==, 2);
}

static void *expect_no_last_error(void *unused)
{
    ok(cudaGetLastError());
    return unused;
}

TEST(the_last_error_is_the_threads_own_until_it_is_taken)
{
    pthread_t thread;
    void *block = &block;

    expect_that(cudaMalloc(&block, SIZE_MAX), ==, cudaErrorMemoryAllocation);
    ok(cudaMalloc(&block, 0));
    expect(block == NULL);
    ok(pthread_create(&thread, NULL, expect_no_last_error, NULL));
    ok(pthread_join(thread, NULL));
    expect(strcmp(cudaGetErrorName(cudaPeekAtLastError()), "cudaErrorMemoryAllocation") == 0);
    expect(strcmp(cudaGetErrorString(cudaGetLastError()), "out of memory") == 0);
    ok(cudaGetLastError());
}

TEST(the_runtime_starts_again_after_a_reset)
{
    size_t free_bytes, total;
    void *block;

    for (int round = 0; round < 2; round++) {
        ok(cudaMalloc(&block, PAGE));
        ok(cudaMemGetInfo(&free_bytes, &total));
        expect_that(total - free_bytes, ==, PAGE);
        ok(cudaDeviceReset());
        expect(!is_active(0));
    }
}

TEST(the_runtime_refuses_an_older_driver, .environment = "GPUSIM_DRIVER_VERSION=12080")
{
    int version;

    expect_that(cudaFree(NULL), ==, cudaErrorInsufficientDriver);
    ok(cudaDriverGetVersion(&version));
    expect_that(version, ==, 12080);
}

TEST(the_properties_are_the_drivers, .environment = "GPUSIM_DEVICES=2 GPUSIM_MEMORY=3G")
{
    struct cudaDeviceProp properties;
    int shared;

    ok(cudaGetDeviceProperties(&properties, 1));
    ok(cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 1));
    expect(strcmp(properties.name, "Simulated GPU") == 0 && properties.pciBusID == 2);
    expect_that(properties.totalGlobalMem, ==, 3 * GIB);
    expect(shared > 0 && properties.sharedMemPerBlockOptin == (size_t)shared);
    expect(!is_active(0) && !is_active(1));
    expect_that(cudaGetDeviceProperties(&properties, 2), ==, cudaErrorInvalidDevice);
}

static enum cudaMemoryType type_of(const void *pointer)
{
    struct cudaPointerAttributes attributes;

    ok(cudaPointerGetAttributes(&attributes, pointer));
    return attributes.type;
}

TEST(a_pointer_is_known_by_its_kind_of_memory)
{
    static char buffer[4096];
    void *device, *managed;

    ok(cudaMalloc(&device, 1));
    ok(cudaMallocManaged(&managed, 1, cudaMemAttachGlobal));
    expect(type_of(device) == cudaMemoryTypeDevice && type_of(managed) == cudaMemoryTypeManaged);
    ok(cudaHostRegister(buffer, sizeof buffer, cudaHostRegisterDefault));
    expect_that(type_of(buffer + 1), ==, cudaMemoryTypeHost);
    ok(cudaHostUnregister(buffer));
    expect_that(type_of(buffer + 1), ==, cudaMemoryTypeUnregistered);
}

TEST(the_runtime_hands_out_the_drivers_calls)
{
    enum cudaDriverEntryPointQueryResult status;
    void *found;

    ok(cudaGetDriverEntryPointByVersion("cuMemCreate", &found, 12000, cudaEnableDefault, &status));
    expect(found == (void *)cuMemCreate && status == cudaDriverEntryPointSuccess);
    ok(cudaGetDriverEntryPointByVersion("cuMemCreate", &found, 9000, cudaEnableDefault, &status));
    expect(!found && status == cudaDriverEntryPointVersionNotSufficent);
}

TEST(a_relaxed_thread_allocates_during_its_capture)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    enum cudaStreamCaptureStatus status;
    unsigned long long id = 0;
    cudaStream_t stream;
    void *block;

    ok(cudaStreamCreate(&stream));
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    ok(cudaThreadExchangeStreamCaptureMode(&mode));
    ok(cudaMalloc(&block, 1));
    ok(cudaThreadExchangeStreamCaptureMode(&mode));
    ok(cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL, NULL));
    expect(status == cudaStreamCaptureStatusActive && id != 0);
    expect_that(cudaMalloc(&block, 1), ==, cudaErrorStreamCaptureUnsupported);
}
