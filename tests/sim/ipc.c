/* Legacy IPC between two processes. The importer is forked before the driver starts. */
#include "tests/sim/support.h"

#include <unistd.h>

#define SIZE 8192
#define LAZY CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS

static int channel[2];

static pid_t start_importer(int (*importer)(uint64_t))
{
    ok(pipe(channel));
    pid_t child = spawn(importer, 0);
    use_device(0);
    return child;
}

static void send_handle(CUipcMemHandle handle)
{
    expect(write(channel[1], &handle, sizeof handle) == sizeof handle);
}

static CUipcMemHandle receive_handle(void)
{
    CUipcMemHandle handle;

    close(channel[1]);
    use_device(0);
    expect(read(channel[0], &handle, sizeof handle) == sizeof handle);
    return handle;
}

static CUipcMemHandle handle_of(CUdeviceptr address)
{
    CUipcMemHandle handle;

    ok(cuIpcGetMemHandle(&handle, address));
    return handle;
}

static int read_first_and_write_last(uint64_t unused)
{
    CUipcMemHandle handle = receive_handle();
    CUdeviceptr block, again, base;
    size_t size;

    ok(cuIpcOpenMemHandle(&block, handle, LAZY));
    ok(cuIpcOpenMemHandle(&again, handle, LAZY));
    ok(cuMemGetAddressRange(&base, &size, block + 1));
    expect(again == block && base == block && size == SIZE && gpusim_used_bytes(0) == 0);
    expect_that(peek(block), ==, 11);
    refused(cuMemFree(block), INVALID_VALUE);

    ok(cuIpcCloseMemHandle(block));
    ok(cuMemsetD32(block + SIZE - 4, 22, 1));
    ok(cuCtxSynchronize());
    ok(cuIpcCloseMemHandle(block));
    refused(cuIpcCloseMemHandle(block), INVALID_VALUE);
    return (int)unused;
}

TEST(an_interior_pointer_shares_the_whole_allocation)
{
    pid_t importer = start_importer(read_first_and_write_last);

    new_block(1);
    CUdeviceptr block = new_block(SIZE);
    ok(cuMemsetD32(block, 11, 1));
    ok(cuCtxSynchronize());
    send_handle(handle_of(block + SIZE / 2));
    ok(outcome_of(importer));
    expect_that(peek(block + SIZE - 4), ==, 22);
}

static int try_to_open(uint64_t unused)
{
    CUdeviceptr block;

    (void)unused;
    return cuIpcOpenMemHandle(&block, receive_handle(), LAZY) == CUDA_ERROR_INVALID_HANDLE ? 0 : 1;
}

TEST(a_handle_does_not_open_the_next_block_at_its_address)
{
    pid_t importer = start_importer(try_to_open);
    CUdeviceptr block = new_block(SIZE);
    CUipcMemHandle stale = handle_of(block);

    ok(cuMemFree(block));
    expect(new_block(SIZE) == block);
    handle_of(block);
    send_handle(stale);
    ok(outcome_of(importer));
}

TEST(own_and_altered_handles_and_async_blocks_are_refused)
{
    CUdeviceptr block;

    use_device(0);
    CUipcMemHandle handle = handle_of(new_block(SIZE));
    refused(cuIpcOpenMemHandle(&block, handle, LAZY), INVALID_CONTEXT);
    for (size_t i = 0; i < sizeof handle; i++) {
        CUipcMemHandle altered = handle;

        altered.reserved[i] ^= 1;
        refused(cuIpcOpenMemHandle(&block, altered, LAZY), INVALID_VALUE);
    }
    ok(cuMemAllocAsync(&block, SIZE, NULL));
    refused(cuIpcGetMemHandle(&handle, block), INVALID_VALUE);
}

struct guarded_block {
    CUipcMemHandle block;
    CUipcEventHandle event;
};

static int read_after_the_event(uint64_t unused)
{
    struct guarded_block received;
    CUdeviceptr block;
    CUevent event;
    uint32_t word;

    close(channel[1]);
    use_device(0);
    expect(read(channel[0], &received, sizeof received) == sizeof received);
    ok(cuIpcOpenMemHandle(&block, received.block, LAZY));
    ok(cuIpcOpenEventHandle(&event, received.event));
    ok(cuStreamWaitEvent(NULL, event, 0));
    ok(cuMemcpyDtoH(&word, block, sizeof word));
    expect_that(word, ==, 33);
    ok(cuEventDestroy(event));
    return (int)unused;
}

TEST(a_shared_event_orders_the_work_of_two_processes)
{
    pid_t importer = start_importer(read_after_the_event);
    CUdeviceptr block = new_block(SIZE);
    struct guarded_block sent = {.block = handle_of(block)};
    CUevent event;

    ok(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    ok(cuMemsetD32Async(block, 22, 1, NULL));
    ok(cuEventRecord(event, NULL));
    expect_that(peek(block), !=, 22);
    ok(cuIpcGetEventHandle(&sent.event, event));
    expect_that(peek(block), ==, 22);

    ok(cuMemsetD32Async(block, 33, 1, NULL));
    ok(cuEventRecord(event, NULL));
    expect(write(channel[1], &sent, sizeof sent) == sizeof sent);
    ok(outcome_of(importer));
}

TEST(only_an_interprocess_event_is_shared_and_only_with_others)
{
    CUipcEventHandle handle = {0};
    CUevent event;

    use_device(0);
    refused(cuIpcOpenEventHandle(&event, handle), INVALID_VALUE);
    ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    refused(cuIpcGetEventHandle(&handle, event), INVALID_VALUE);
    ok(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    ok(cuIpcGetEventHandle(&handle, event));
    refused(cuIpcOpenEventHandle(&event, handle), INVALID_CONTEXT);
}
