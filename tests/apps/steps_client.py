"""Training steps of varying length, by the driver's calls: steps_client.py sync|async [DEVICES]

It prints how many of its requests were refused. It also holds a block of managed memory.
"""

import ctypes
import random
import sys

MIB = 1 << 20
OUT_OF_MEMORY = 2
NON_BLOCKING = ATTACH_GLOBAL = 1

cuda = ctypes.CDLL("libcuda.so.1")
refusals = []


def check(result):
    assert result == 0, result


def allocate(function, size, *more):
    address = ctypes.c_uint64()
    result = function(ctypes.byref(address), ctypes.c_size_t(size), *more)
    if result == OUT_OF_MEMORY:
        refusals.append(size)
        return None
    check(result)
    return address


def train(device, is_async):
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    check(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    check(cuda.cuCtxSetCurrent(context))
    check(cuda.cuStreamCreate(ctypes.byref(stream), NON_BLOCKING))
    get, put, order = (
        (cuda.cuMemAllocAsync, cuda.cuMemFreeAsync, [stream])
        if is_async
        else (cuda.cuMemAlloc_v2, cuda.cuMemFree_v2, [])
    )

    chance = random.Random(device)
    allocate(cuda.cuMemAllocManaged, 6 * MIB, ATTACH_GLOBAL)
    for _ in range(12):
        allocate(get, chance.randrange(30 * MIB), *order)
    for _ in range(20):
        length = chance.randrange(100, 512)
        blocks = [allocate(get, length * 4096 * (1 + i % 7 * 3), *order) for i in range(30)]
        allocate(get, chance.randrange(1, 4096), *order)
        for block in filter(None, reversed(blocks)):
            check(put(block, *order))


check(cuda.cuInit(0))
for ordinal in range(int(sys.argv[2]) if sys.argv[2:] else 1):
    train(ordinal, sys.argv[1] == "async")
print(len(refusals))
