"""What the host heap aims for. Each function judges a row, in which gpupool's result is first."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass

TIE = 1.03  # times that differ by less count as equal
RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass
class Result:
    allocator: str
    nanoseconds: float
    ratio: float  # of its time to gpupool's
    mebibytes: float


def verdict(what: str, figure: float, relation: str, target: float) -> str:
    outcome = "met   " if RELATIONS[relation](figure, target) else "MISSED"
    return f"{outcome} {what}: {figure:.2f} (target: {relation} {target:g})"


def against_fastest(row: list[Result], relation: str, target: float) -> Iterator[str]:
    if peer := min(row[2:], key=lambda result: result.ratio, default=None):
        what = f"time over the fastest peer's, {peer.allocator}"
        yield verdict(what, 1 / peer.ratio, relation, target)


def against_leanest(ours: Result, peers: list[Result], which: str, target: float) -> Iterator[str]:
    if peer := min(peers, key=lambda result: result.mebibytes, default=None):
        what = f"memory over that of the leanest {which}, {peer.allocator}"
        yield verdict(what, ours.mebibytes / peer.mebibytes, "at most", target)


def training(row: list[Result]) -> Iterator[str]:
    yield verdict("speed over glibc's", row[1].ratio, "at least", 1.4)
    yield from against_fastest(row, "at most", TIE)
    as_fast = [peer for peer in row[2:] if peer.ratio <= TIE]
    yield from against_leanest(row[0], as_fast, "peer that is as fast", 1)


def lean_tree(row: list[Result]) -> Iterator[str]:
    return against_leanest(row[0], row[2:], "peer", 0.8)


def level(row: list[Result]) -> Iterator[str]:
    return against_fastest(row, "at most", 1.05)


def ahead(row: list[Result]) -> Iterator[str]:
    return against_fastest(row, "under", 1)


def unnoticed(row: list[Result]) -> Iterator[str]:
    ours, glibc = row[:2]
    yield verdict("ms more than glibc", ours.nanoseconds * (1 - glibc.ratio) / 1e6, "under", 0.5)
    yield verdict("MiB more than glibc", ours.mebibytes - glibc.mebibytes, "under", 1)


def burst_returned(row: list[Result]) -> Iterator[str]:
    yield verdict("% of the 2 GiB still resident", row[0].mebibytes / 2048 * 100, "at most", 10)


def near_glibc(row: list[Result]) -> Iterator[str]:
    yield verdict("memory over glibc's", row[0].mebibytes / row[1].mebibytes, "at most", 2)


def costless(row: list[Result]) -> Iterator[str]:
    yield verdict("MiB resident, of 2 GiB", row[0].mebibytes, "under", 1)
