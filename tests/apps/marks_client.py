"""Runs a script that marks its steps and allocates on device 0: marks_client.py LIBRARY SCRIPT"""

import ctypes
import sys

MIB = 1 << 20

api, cuda, context = ctypes.CDLL(sys.argv[1]), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0


def mark(name):
    assert api.gpupool_mark(name if isinstance(name, bytes) else name.encode()) == 0


def save(path):
    assert api.gpupool_save(path.encode()) == 0


def allocate(mebibytes):
    block, size = ctypes.c_void_p(), ctypes.c_size_t(mebibytes * MIB)
    return None if cuda.cuMemAlloc_v2(ctypes.byref(block), size) else block


def free(*blocks):
    for block in blocks:
        assert cuda.cuMemFree_v2(block) == 0


exec(sys.argv[2])
