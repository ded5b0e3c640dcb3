/* Pinned, managed and pitched memory, and choosing what the pool serves. */
#include "tests/preload/device/linked/support.h"

#define PINNED "GPUPOOL_POOL=all"

static void *new_pinned(size_t size, unsigned flags)
{
    void *pointer;

    ok(cuMemHostAlloc(&pointer, size, flags));
    return pointer;
}

static void keep_flags(bool are_pooled)
{
    use_device(0);
    for (int round = 0; round < 2; round++) {
        for (unsigned flags = 0; flags < 8; flags++) {
            void *first = new_pinned(SMALL, flags), *second = new_pinned(SMALL, flags);
            unsigned found;

            ok(cuMemHostGetFlags(&found, second));
            expect_that(found | CU_MEMHOSTALLOC_DEVICEMAP, ==, flags | CU_MEMHOSTALLOC_DEVICEMAP);
            expect(is_pooled((CUdeviceptr)second) == (are_pooled && under_library()));
            refused(cuMemFree((CUdeviceptr)first), INVALID_VALUE);
            ok(cuMemFreeHost(first));
            refused(cuMemFreeHost(first), INVALID_VALUE);
            ok(cuMemFreeHost(second));
        }
    }
    refused(cuMemFreeHost((void *)new_block(SMALL)), INVALID_VALUE);
    refused(cuMemHostAlloc(&(void *){NULL}, SMALL, 64), INVALID_VALUE);
}

TEST(pinned_memory_is_forwarded_by_default)
{
    keep_flags(false);
}

TEST(pinned_memory_is_pooled_by_its_flags_when_asked, PINNED)
{
    keep_flags(true);
}

TEST(a_pinned_free_waits_for_every_context, PINNED " " TWO_DEVICES)
{
    use_second_device();
    CUstream stream = new_stream();
    CUdeviceptr source = new_block(SMALL);
    struct stall held = stall(stream);

    use_device(0);
    void *pointer = new_pinned(SMALL, 0);
    ok(cuMemcpyDtoHAsync(pointer, source, SMALL, stream));
    lift_soon(held);
    ok(cuMemFreeHost(pointer));
    expect(is_lifted(held));
}

TEST(pooled_pinned_memory_ends_with_its_context, PINNED)
{
    use_device(0);
    void *pointer = new_pinned(SMALL, CU_MEMHOSTALLOC_PORTABLE);

    ok(cuDevicePrimaryCtxReset(0));
    use_device(0);
    refused(cuMemFreeHost(pointer), INVALID_VALUE);
    *(volatile char *)new_pinned(SMALL, CU_MEMHOSTALLOC_PORTABLE) = 1;
}

TEST(pinned_memory_is_outside_the_device_limit, PINNED " GPUPOOL_LIMIT=2M")
{
    use_device(0);
    ok(cuMemFreeHost(new_pinned(64 * MIB, 0)));
}

TEST(managed_and_pitched_memory_are_the_drivers_own, PINNED)
{
    CUdeviceptr managed, pitched, own;
    size_t pitch, own_pitch;
    unsigned is_managed = 0;

    use_device(0);
    ok(cuMemAllocManaged(&managed, SMALL, CU_MEM_ATTACH_GLOBAL));
    ok(cuPointerGetAttribute(&is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, managed));
    expect(is_managed && !is_pooled(managed));
    ok(cuMemAllocPitch(&pitched, &pitch, 1000, 10, 4));
    ok(DRIVERS_OWN(cuMemAllocPitch_v2)(&own, &own_pitch, 1000, 10, 4));
    expect(pitch == own_pitch && !is_pooled(pitched));
    ok(cuMemFree(managed));
    ok(cuMemFree(pitched));
}

TEST(only_synchronous_calls_can_be_pooled, "GPUPOOL_POOL=device")
{
    use_device(0);
    expect(is_pooled(new_block(SMALL)) == under_library());
    expect(!is_pooled(new_async_block(SMALL, NULL)));
}

TEST(only_async_calls_can_be_pooled, "GPUPOOL_POOL=async")
{
    use_device(0);
    expect(!is_pooled(new_block(SMALL)));
    expect(is_pooled(new_async_block(SMALL, NULL)) == under_library());
}
