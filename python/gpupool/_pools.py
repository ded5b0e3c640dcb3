"""The process's pools: their statistics, and releasing what is idle."""

import ctypes
import dataclasses
import operator
from typing import Literal

from gpupool._library import RawStats, check, load

Place = int | Literal["host", "pinned", "managed"]

_NAMED_PLACES = {"host": -1, "pinned": -2, "managed": -3}
_NO_BOUND = ctypes.c_size_t(-1).value
_LEGACY_STREAM = 1


@dataclasses.dataclass(frozen=True)
class Stats:
    """The fields of gpupool_stats in gpupool.h. Sizes are in bytes, and None is no bound."""

    live: int
    peak_live: int
    used: int
    direct: int
    reserved: int
    peak_reserved: int
    limit: int | None
    smallest_pooled: int
    largest_pooled: int | None
    largest_allocation: int | None
    percent_free: float
    allocations: int
    failures: int


def _pool(place: Place) -> ctypes.c_void_p:
    if place in _NAMED_PLACES:
        number = _NAMED_PLACES[str(place)]
    elif not isinstance(place, str) and 0 <= operator.index(place) < 2**31:
        number = operator.index(place)
    else:
        raise ValueError(
            f"a place is a device's number or one of {[*_NAMED_PLACES]}, not {place!r}"
        )
    pool = ctypes.c_void_p()
    check(load().gpupool_default_pool(number, pool))
    return pool


def stats(place: Place = 0) -> Stats:
    """What the process's pool for a device, or for another place, holds now."""
    raw = RawStats()
    check(load().gpupool_get_stats(_pool(place), raw))
    values = {field.name: getattr(raw, field.name) for field in dataclasses.fields(Stats)}
    values.update({name: None for name, value in values.items() if value == _NO_BOUND})
    return Stats(**values)


def release(place: Place = 0, stream: int | None = None) -> int:
    """Gives back idle memory, and returns how many bytes went.

    It waits for all pending frees, or only for those on `stream`: a handle such as PyTorch's
    `stream.cuda_stream` or CuPy's `stream.ptr`, where 0 is the legacy stream.
    """
    handle = None if stream is None else operator.index(stream) or _LEGACY_STREAM
    released = ctypes.c_size_t()
    check(load().gpupool_release(_pool(place), handle, released))
    return released.value
