"""Moves arrays through device memory with NVIDIA's cuda-bindings. Knows nothing of gpupool.

As a program, prints the name of the first GPU, or nothing if there is none.
"""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

Array = NDArray[np.float32]

LONGEST_NAME = 256


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a driver call, if it has one. Raises the call's error."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver returned {status.name}")
    return values[0] if values else None


@contextmanager
def context() -> Iterator[None]:
    """Makes the first device's primary context current."""
    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    yield
    checked(driver.cuDevicePrimaryCtxRelease(device))


class Resident:
    """An array that stays on the device, in a synchronous allocation."""

    def __init__(self, array: Array) -> None:
        self.shape = array.shape
        self.address = checked(driver.cuMemAlloc(array.nbytes))
        checked(driver.cuMemcpyHtoD(self.address, array.ctypes.data, array.nbytes))

    def read(self) -> Array:
        array = np.empty(self.shape, np.float32)
        checked(driver.cuMemcpyDtoH(array.ctypes.data, self.address, array.nbytes))
        return array

    def free(self) -> None:
        checked(driver.cuMemFree(self.address))


class Transfer:
    """One batch on its way up on one stream and down on another, through pinned memory."""

    def __init__(self, capacity: int) -> None:
        self.sent, self.received = (checked(driver.cuMemAllocHost(capacity)) for _ in range(2))
        flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.uploaded, self.downloaded = (checked(driver.cuEventCreate(flags)) for _ in range(2))
        self.shape: tuple[int, ...] = ()

    def start(self, batch: Array, upload: Any, download: Any) -> None:
        self.shape = batch.shape
        ctypes.memmove(self.sent, batch.ctypes.data, batch.nbytes)

        block = checked(driver.cuMemAllocAsync(batch.nbytes, upload))
        checked(driver.cuMemcpyHtoDAsync(block, self.sent, batch.nbytes, upload))
        checked(driver.cuEventRecord(self.uploaded, upload))

        # The block is freed while its copies are still queued. If the allocator gave it to the
        # next upload too soon, this batch would come back wrong.
        checked(driver.cuStreamWaitEvent(download, self.uploaded, 0))
        checked(driver.cuMemcpyDtoHAsync(self.received, block, batch.nbytes, download))
        checked(driver.cuMemFreeAsync(block, download))
        checked(driver.cuEventRecord(self.downloaded, download))

    def finish(self) -> Array:
        checked(driver.cuEventSynchronize(self.downloaded))
        batch = np.empty(self.shape, np.float32)
        ctypes.memmove(batch.ctypes.data, self.received, batch.nbytes)
        return batch

    def free(self) -> None:
        for buffer in self.sent, self.received:
            checked(driver.cuMemFreeHost(buffer))
        for event in self.uploaded, self.downloaded:
            checked(driver.cuEventDestroy(event))


def round_trip(batches: Iterable[Array], capacity: int) -> Iterator[Array]:
    """Yields each batch as read back from the device, while the next is on its way.

    No batch may be larger than `capacity` bytes.
    """
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    streams = [checked(driver.cuStreamCreate(flags)) for _ in range(2)]
    transfers = [Transfer(capacity), Transfer(capacity)]

    previous = None
    for index, batch in enumerate(batches):
        transfer = transfers[index % 2]
        transfer.start(batch, *streams)
        if previous:
            yield previous.finish()
        previous = transfer
    if previous:
        yield previous.finish()

    for stream in streams:
        checked(driver.cuStreamSynchronize(stream))
        checked(driver.cuStreamDestroy(stream))
    for transfer in transfers:
        transfer.free()


def gpu_name() -> str:
    """Empty if there is no driver, or it has no device."""
    try:
        checked(driver.cuInit(0))
        device = checked(driver.cuDeviceGet(0))
    except RuntimeError:
        return ""
    name: bytes = checked(driver.cuDeviceGetName(LONGEST_NAME, device))
    return name.partition(b"\0")[0].decode()


if __name__ == "__main__":
    print(gpu_name())
