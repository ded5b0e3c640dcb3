#include "pool/host/kernel.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/meta.h"

#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif

/* Any machine grants a smaller mapping, so the kernel isn't asked. */
#define SMALLEST_DOUBTFUL (256 * MIB)

/* Writing zeroes over less than this is too quick to be worth a system call. */
#define ZEROING_WINDOW (4 * MIB)

static uintptr_t map(uintptr_t hint, size_t size, int flags)
{
    int saved_errno = errno;
    void *memory = mmap((void *)hint, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    errno = saved_errno;
    return memory == MAP_FAILED ? 0 : (uintptr_t)memory;
}

static uintptr_t remap(uintptr_t address, size_t size, size_t new_size, int flags, uintptr_t target)
{
    int saved_errno = errno;
    void *memory = mremap((void *)address, size, new_size, flags, (void *)target);

    errno = saved_errno;
    return memory == MAP_FAILED ? 0 : (uintptr_t)memory;
}

static bool advise(uintptr_t address, size_t size, int advice)
{
    int saved_errno = errno, result = madvise((void *)address, size, advice);

    errno = saved_errno;
    return result == 0;
}

void kernel_unmap(uintptr_t address, size_t size)
{
    if (size)
        meta_unmap((void *)address, size);
}

/* The heap is mapped MAP_NORESERVE, or fork would fail once it outgrew RAM. That also skips the
 * kernel's test for absurd sizes, by which malloc fails rather than the process being killed. */
static bool is_plausible(size_t size)
{
    if (size < SMALLEST_DOUBTFUL)
        return true;

    uintptr_t trial = map(0, size, 0);
    kernel_unmap(trial, size);
    return trial != 0;
}

uintptr_t kernel_map_at(uintptr_t address, size_t size)
{
    uintptr_t mapped = is_plausible(size) ? map(address, size, MAP_NORESERVE) : 0;

    if (mapped == address)
        return address;
    kernel_unmap(mapped, size);
    return 0;
}

uintptr_t kernel_map(size_t size)
{
    size_t slack = ARCH_HUGE_PAGE - ARCH_PAGE;
    uintptr_t mapped = is_plausible(size) ? map(0, size + slack, MAP_NORESERVE) : 0;
    uintptr_t address = align_up(mapped, ARCH_HUGE_PAGE);

    if (mapped) {
        kernel_unmap(mapped, address - mapped);
        kernel_unmap(address + size, slack - (address - mapped));
    }
    return address;
}

void kernel_use_huge_pages(uintptr_t address, size_t size, bool is_wanted)
{
    advise(address, size, is_wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

bool kernel_discard(uintptr_t address, size_t size)
{
    return advise(address, size, MADV_DONTNEED);
}

static bool is_mostly_resident(uintptr_t window)
{
    unsigned char pages[ZEROING_WINDOW / ARCH_PAGE];
    int saved_errno = errno, result = mincore((void *)window, ZEROING_WINDOW, pages);
    size_t resident = 0;

    errno = saved_errno;
    if (result != 0)
        return true;
    for (size_t i = 0; i < sizeof(pages); i++)
        resident += pages[i] & 1;
    return resident > sizeof(pages) / 2;
}

void kernel_zero(uintptr_t address, size_t size)
{
    for (; size >= ZEROING_WINDOW; address += ZEROING_WINDOW, size -= ZEROING_WINDOW)
        if (is_mostly_resident(address) || !kernel_discard(address, ZEROING_WINDOW))
            memset((void *)address, 0, ZEROING_WINDOW);
    memset((void *)address, 0, size);
}

bool kernel_wipe_on_fork(uintptr_t address, size_t size, bool is_wanted)
{
    return advise(address, size, is_wanted ? MADV_WIPEONFORK : MADV_KEEPONFORK);
}

bool kernel_extend(uintptr_t address, size_t size, size_t new_size)
{
    return is_plausible(new_size - size) && remap(address, size, new_size, 0, 0);
}

bool kernel_move(uintptr_t source, size_t size, uintptr_t target, size_t new_size)
{
    if (remap(source, size, new_size, MREMAP_MAYMOVE | MREMAP_FIXED, target))
        return true;

    /* The kernel may have unmapped the target before failing, and another thread been given the
     * addresses since. They are ours to unmap only if they can be had afresh. */
    kernel_unmap(kernel_map_at(target, new_size), new_size);
    return false;
}

/* The kernel can't lengthen a mapping and keep its source in one call. */
bool kernel_move_pages(uintptr_t source, size_t size, uintptr_t target, size_t new_size)
{
    uintptr_t halfway = remap(source, size, size, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, 0);

    if (!halfway) {
        kernel_unmap(target, new_size);
        return false;
    }
    if (kernel_move(halfway, size, target, new_size))
        return true;
    memcpy((void *)source, (void *)halfway, size);
    kernel_unmap(halfway, size);
    return false;
}

static bool is_limited(int resource)
{
    struct rlimit limit;

    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool kernel_limits_addresses(void)
{
    return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA);
}
