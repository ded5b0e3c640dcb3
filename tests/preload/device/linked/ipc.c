/* Sharing blocks between two real processes. The test's own is the importer. */
#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/preload/device/linked/support.h"

#define BLOCKS 4
#define WHOLE (BLOCKS - 1) /* the one that is a chunk of its own */

static const size_t sizes[BLOCKS] = {SMALL, SMALL, 1000, 200 * MIB};
static CUipcMemHandle handles[BLOCKS];
static int to_importer[2], to_exporter[2];

static void send(int pipe, const void *data, size_t size)
{
    expect_that(write(pipe, data, size), ==, size);
}

static void receive(int pipe, void *data, size_t size)
{
    expect_that(read(pipe, data, size), ==, size);
}

/* Exports blocks, each stamped with its number; then replaces block 1 each time it is told to. */
static int export_blocks(uint64_t unused)
{
    CUdeviceptr blocks[BLOCKS];
    CUipcMemHandle again;
    char order;

    (void)unused;
    close(to_exporter[1]);
    use_device(0);
    for (uint32_t i = 0; i < BLOCKS; i++) {
        blocks[i] = new_block(sizes[i]);
        stamp(blocks[i], sizes[i], i, NULL);
        ok(cuIpcGetMemHandle(&handles[i], blocks[i]));
        ok(cuIpcGetMemHandle(&again, blocks[i] + 512));
        expect(memcmp(&again, &handles[i], sizeof(again)) == 0);
    }
    for (;;) {
        ok(cuCtxSynchronize());
        send(to_importer[1], handles, sizeof(handles));
        if (read(to_exporter[0], &order, 1) != 1)
            return 0;
        expect_stamp(blocks[2], sizes[2], 22);
        ok(cuMemFree(blocks[1]));
        blocks[1] = new_block(SMALL);
        stamp(blocks[1], SMALL, 11, NULL);
        ok(cuIpcGetMemHandle(&handles[1], blocks[1]));
    }
}

static pid_t start_exporter(void)
{
    needs_chunks("virtual memory has no legacy IPC");
    ok(pipe(to_importer));
    ok(pipe(to_exporter));
    pid_t exporter = spawn(export_blocks, 0);
    close(to_importer[1]);
    receive(to_importer[0], handles, sizeof(handles));
    use_device(0);
    return exporter;
}

static void finish(pid_t exporter)
{
    close(to_exporter[1]);
    ok(outcome_of(exporter));
}

static CUresult try_open(CUdeviceptr *block, int index)
{
    return cuIpcOpenMemHandle(block, handles[index], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static CUdeviceptr open_block(int index)
{
    CUdeviceptr block;

    ok(try_open(&block, index));
    return block;
}

static void open_all(void)
{
    pid_t exporter = start_exporter();
    CUdeviceptr blocks[BLOCKS], base;
    size_t size;

    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = open_block(i);
    for (int i = 0; i < BLOCKS; i++) {
        expect_stamp(blocks[i], sizes[i], (uint32_t)i);
        ok(cuMemGetAddressRange(&base, &size, blocks[i] + 600));
        expect_that(base, ==, blocks[i]);
        expect_that(size, ==, sizes[i]);
        ok(cuIpcCloseMemHandle(blocks[i]));
    }
    refused(cuMemGetAddressRange(&base, &size, blocks[0]), NOT_FOUND);
    finish(exporter);
}

TEST(a_handle_opens_at_the_pointer_that_was_exported)
{
    open_all();
}

TEST(a_handle_opens_at_the_pointer_that_was_exported_from_an_arena, "GPUPOOL_INITIAL=1G")
{
    open_all();
}

TEST(imports_are_counted_and_closing_one_leaves_its_neighbours_open)
{
    pid_t exporter = start_exporter();
    CUdeviceptr at_base = open_block(0), neighbour = open_block(1);

    expect(open_block(1) == neighbour);
    ok(cuIpcCloseMemHandle(at_base));
    refused(cuIpcCloseMemHandle(at_base), INVALID_VALUE);
    ok(cuIpcCloseMemHandle(neighbour));
    expect_stamp(neighbour, SMALL, 1);
    ok(cuIpcCloseMemHandle(neighbour));
    refused(cuIpcCloseMemHandle(neighbour), INVALID_VALUE);
    finish(exporter);
}

TEST(the_handle_of_a_freed_block_never_opens_its_successor)
{
    pid_t exporter = start_exporter();
    CUipcMemHandle stale = handles[1];
    CUdeviceptr block = open_block(2);

    stamp(block, sizes[2], 22, NULL);
    ok(cuCtxSynchronize());
    send(to_exporter[1], "r", 1);
    receive(to_importer[0], handles, sizeof(handles));
    expect_stamp(open_block(1), SMALL, 11);

    (void)SIMULATOR(gpusim_calls); /* what a real driver does with a stale handle is undefined */
    handles[1] = stale;
    refused(try_open(&block, 1), INVALID_HANDLE);
    finish(exporter);
}

TEST(an_importer_without_the_library_is_refused_all_but_a_whole_chunk, .library_only = true)
{
    pid_t exporter = start_exporter();
    CUdeviceptr block;

    for (int i = 0; i < BLOCKS; i++) {
        CUresult result = DRIVERS_OWN(cuIpcOpenMemHandle_v2)(&block, handles[i],
                                                             CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

        expect((result == CUDA_SUCCESS) == (i == WHOLE));
    }
    expect_stamp(block, sizes[WHOLE], WHOLE);
    finish(exporter);
}

TEST(imports_end_with_their_context)
{
    pid_t exporter = start_exporter();

    open_block(1);
    ok(cuDevicePrimaryCtxReset(0));
    use_device(0);
    expect_stamp(open_block(1), SMALL, 1);
    finish(exporter);
}

static int count_entries(const char *path)
{
    struct dirent **entries;

    return scandir(path, &entries, NULL, NULL);
}

TEST(an_exporter_that_is_killed_leaves_nothing_behind, .library_only = true,
     .says = "can't open a block of process")
{
    int files = count_entries(scratch_directory());
    pid_t exporter = start_exporter();
    CUdeviceptr block;

    kill(exporter, SIGKILL);
    expect_that(outcome_of(exporter), ==, -SIGKILL);
    refused(try_open(&block, 1), INVALID_HANDLE);
    expect_that(count_entries(scratch_directory()), ==, files);
}

TEST(async_blocks_cannot_be_exported_even_from_an_arena, ARENA)
{
    use_device(0);
    refused(cuIpcGetMemHandle(&handles[0], new_async_block(SMALL, NULL)), INVALID_VALUE);
}
