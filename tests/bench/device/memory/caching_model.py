"""A model of the default policy of PyTorch's caching allocator. It is not PyTorch's code.

Each stream has a pool of small blocks and one of large blocks. A request takes the smallest free
block of its pool that fits, or else a new segment. A freed block merges with its neighbours in its
segment, and returns to the pool that it came from, whichever stream frees it.

The model is generous in two ways. The device never fills, so no segment goes back to the driver.
And a block freed on another stream is reused at once, where PyTorch waits for an event.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import NamedTuple

from logs import Event

MIB = 1 << 20
GRANULE = 512
LARGEST_SMALL = 1 * MIB
SMALL_SEGMENT = 2 * MIB
SMALLEST_WITH_OWN_SEGMENT = 10 * MIB
SHARED_SEGMENT = 20 * MIB
SEGMENT_GRANULE = 2 * MIB


class Block(NamedTuple):
    """Ordered as best fit prefers them."""

    size: int
    address: int


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def segment_size(size: int) -> int:
    if size <= LARGEST_SMALL:
        return SMALL_SEGMENT
    return SHARED_SEGMENT if size < SMALLEST_WITH_OWN_SEGMENT else round_up(size, SEGMENT_GRANULE)


class FreeBlocks:
    def __init__(self) -> None:
        self.ordered: list[Block] = []
        self.by_start: dict[int, Block] = {}
        self.by_end: dict[int, Block] = {}

    def remove(self, block: Block) -> Block:
        del self.ordered[bisect_left(self.ordered, block)]
        del self.by_start[block.address], self.by_end[block.address + block.size]
        return block

    def take(self, size: int) -> Block | None:
        index = bisect_left(self.ordered, (size, 0))
        return self.remove(self.ordered[index]) if index < len(self.ordered) else None

    def give(self, block: Block) -> None:
        start, end = block.address, block.address + block.size
        if start in self.by_end:
            start -= self.remove(self.by_end[start]).size
        if end in self.by_start:
            end += self.remove(self.by_start[end]).size
        merged = self.by_start[start] = self.by_end[end] = Block(end - start, start)
        insort(self.ordered, merged)


class CachingModel:
    def __init__(self) -> None:
        self.reserved = 0
        self.driver_calls = 0
        self.pools: defaultdict[tuple[int, bool], FreeBlocks] = defaultdict(FreeBlocks)
        self.live: dict[int, tuple[FreeBlocks, Block]] = {}

    def new_segment(self, size: int) -> Block:
        # A gap after each segment keeps its blocks from merging with the next one's.
        address = self.reserved + self.driver_calls * GRANULE
        self.reserved += size
        self.driver_calls += 1
        return Block(size, address)

    def allocate(self, event: Event) -> None:
        size = round_up(event.size, GRANULE)
        if size == 0:
            return
        small = size <= LARGEST_SMALL
        pool = self.pools[event.stream, small]
        block = pool.take(size) or self.new_segment(segment_size(size))
        if block.size - size > (0 if small else LARGEST_SMALL):
            pool.give(Block(block.size - size, block.address + size))
            block = Block(size, block.address)
        self.live[event.block] = pool, block

    def free(self, name: int) -> None:
        if name in self.live:
            pool, block = self.live.pop(name)
            pool.give(block)

    def run_pass(self, events: list[Event]) -> int:
        """Plays the events, frees what they leave, and returns the driver calls that it took."""
        before = self.driver_calls
        for event in events:
            if event.allocates:
                self.allocate(event)
            else:
                self.free(event.block)
        for name in list(self.live):
            self.free(name)
        return self.driver_calls - before
