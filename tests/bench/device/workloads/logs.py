"""RMM's logs as lists of events, without their addresses, threads and times."""

import csv
import heapq
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

# A recorded job allocates a block of this size before its work, and another after it.
MARK_SIZE = 1_234_567

# Farther apart than any block is long.
SLOT_SIZE = 1 << 36


class Event(NamedTuple):
    allocates: bool
    block: int  # The same in an allocation and its free, and in no other event.
    size: int
    stream: int


def parse(lines: Iterable[str]) -> list[Event]:
    events: list[Event] = []
    live: dict[str, Event] = {}
    for row in csv.DictReader(lines):
        stream = int(row["Stream"], 16)
        if row["Action"] == "allocate":
            live[row["Pointer"]] = Event(True, len(events), int(row["Size"]), stream)
            events.append(live[row["Pointer"]])
        elif row["Action"] == "free" and row["Pointer"] in live:
            events.append(live.pop(row["Pointer"])._replace(allocates=False, stream=stream))
    return events


def unparse(events: Iterable[Event]) -> Iterator[str]:
    """Each block takes the lowest free address, so that repeated work compresses well."""
    yield "Thread,Time,Action,Pointer,Size,Stream\n"
    slots: dict[int, int] = {}
    vacant: list[int] = []
    for event in events:
        if event.allocates:
            slot = slots[event.block] = heapq.heappop(vacant) if vacant else len(slots) + 1
        else:
            slot = slots.pop(event.block)
            heapq.heappush(vacant, slot)
        action = "allocate" if event.allocates else "free"
        yield f"1,00:00:00.000000,{action},{slot * SLOT_SIZE:#x},{event.size},{event.stream:#x}\n"


def peak_live(events: Iterable[Event]) -> int:
    return max(accumulate((e.size if e.allocates else -e.size for e in events), initial=0))


def survivors(events: list[Event]) -> list[Event]:
    """The allocations that are never freed."""
    freed = {event.block for event in events if not event.allocates}
    return [event for event in events if event.block not in freed]
