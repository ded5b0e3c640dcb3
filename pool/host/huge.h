/* Which of the heap's pages are huge.
 *
 * A first touch of a huge page makes all 2 MiB resident, and nothing foretells whether a block will
 * be filled. So with `auto` memory starts in small pages, and a huge page replaces them only once
 * they are seen to be mostly resident. That can add a third to them at most. Nothing here takes a
 * lock. */
#ifndef POOL_HOST_HUGE_H
#define POOL_HOST_HUGE_H

#include "base/options.h"
#include "base/size.h"

void huge_configure(enum huge_pages setting);

/* Gives pages the heap's own setting: new ones, and those whose setting the program changed. */
void huge_advise(uintptr_t address, size_t size);

/* For a block made of pages that were used before, which the caller may read. */
void huge_after_reuse(uintptr_t address, size_t size);

/* For a slab made of new pages. Slabs live long, so those below it are judged without a reuse. */
void huge_after_new_slab(uintptr_t address, size_t size);

/* For a block with a mapping of its own, which has just grown. */
void huge_after_lengthening(uintptr_t address, size_t old_size, size_t size);

/* Whether the heap has made a huge page at `address`, which may be any address at all. */
bool huge_is_collapsed(uintptr_t address);

/* For pages that went back to the kernel. */
void huge_forget(uintptr_t address, size_t size);

#endif
