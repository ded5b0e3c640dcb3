"""CuPy's own arrays, from the pools."""

import cupy_device  # noqa: F401

# isort: split
import cupy
import pytest

import gpupool

MIB = 1 << 20

gpupool.use_in_cupy()
array = cupy.empty(MIB, dtype="int32")
assert gpupool.stats().live == array.nbytes
assert cupy.empty(0).size == 0
del array
assert gpupool.stats().live == 0

limit = gpupool.stats().limit
with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=f"limit set to: {limit:,}") as caught:
    cupy.empty(limit + 1, dtype="uint8")
assert caught.value.__cause__.status == gpupool.Status.OUT_OF_MEMORY

cycle = [cupy.empty(limit * 3 // 4, dtype="uint8")]
cycle.append(cycle)
del cycle
cupy.empty(limit * 3 // 4, dtype="uint8")

kept = cupy.empty(MIB, dtype="uint8")
print(gpupool.is_preloaded(), gpupool.stats().live)
