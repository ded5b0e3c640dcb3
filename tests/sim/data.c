/* GPUSIM_DATA=off. */
#include "tests/sim/support.h"

#include <string.h>

#define SIZE 8192

TEST(without_data_a_full_card_stays_out_of_ram, .environment = "GPUSIM_DATA=off GPUSIM_MEMORY=80G")
{
    use_device(0);
    size_t before = resident_bytes();
    CUdeviceptr previous = new_block(8 * MIB);

    while (gpusim_used_bytes(0) < 80 * GIB) {
        CUdeviceptr block = new_block(8 * MIB);

        ok(cuMemsetD8(previous, 1, 8 * MIB));
        ok(cuMemcpyDtoD(block, previous, 8 * MIB));
        expect_that(resident_bytes(), <, before + 32 * MIB);
        previous = block;
    }
    ok(cuCtxSynchronize());
    expect_that(resident_bytes(), <, before + 32 * MIB);
}

TEST(without_data_the_device_reads_as_zeros, .environment = "GPUSIM_DATA=off")
{
    static char buffer[SIZE];

    use_device(0);
    CUdeviceptr block = new_block(SIZE);
    memset(buffer, 7, SIZE);
    ok(cuMemcpyHtoDAsync(block, buffer, SIZE, NULL));
    ok(cuMemcpyDtoH(buffer, block, SIZE - 1));
    expect(is_filled(buffer, SIZE - 1, 0) && buffer[SIZE - 1] == 7);
    refused(cuMemcpyDtoH(buffer, block + 1, SIZE), INVALID_VALUE);
}

TEST(without_data_the_hosts_memory_keeps_its_own, .environment = "GPUSIM_DATA=off")
{
    CUdeviceptr managed;
    void *pinned;

    use_device(0);
    ok(cuMemAllocHost(&pinned, SIZE));
    ok(cuMemAllocManaged(&managed, SIZE, CU_MEM_ATTACH_GLOBAL));
    ok(cuMemsetD8(managed, 7, SIZE));
    ok(cuMemcpy((CUdeviceptr)pinned, managed, SIZE));
    expect(is_filled(pinned, SIZE, 7));
}

TEST(without_data_work_on_freed_memory_still_faults, .environment = "GPUSIM_DATA=off")
{
    CUdeviceptr block;

    use_device(0);
    CUstream owner = new_stream(), user = new_stream();
    ok(cuMemAllocAsync(&block, SIZE, owner));
    ok(cuMemsetD8Async(block, 1, SIZE, user));
    ok(cuMemFreeAsync(block, owner));
    ok(cuStreamSynchronize(owner));
    refused(cuStreamSynchronize(user), ILLEGAL_ADDRESS);
}
