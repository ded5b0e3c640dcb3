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
