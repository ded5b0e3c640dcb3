"""Prints, as Markdown, the memory that the device pools need for each trace, beside the targets."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from caching_model import MIB
from subjects import PASSES, Subject

# Whole pages make up too much of a smaller trace.
SMALLEST_TRACE = 256 * MIB
SMALLEST_TO_LIMIT = 1024 * MIB

CALLS = "sync", "async"
MODEL = "PyTorch model"


class Column(NamedTuple):
    title: str
    measure: Callable[[Subject], float | None]


Figures = dict[Subject, float]


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def print_columns(subjects: list[Subject], columns: list[Column], form: str) -> list[Figures]:
    """Prints a table's head and a row for each trace, and returns each column's figures."""
    figures: list[Figures] = [{} for _ in columns]
    print_row("Trace", "Streams", "Live MiB", *(column.title for column in columns))
    print("|---|" + "--:|" * (len(columns) + 2))
    for subject in subjects:
        for column, measured in zip(columns, figures, strict=True):
            if (figure := column.measure(subject)) is not None:
                measured[subject] = figure
        cells = (format(column[subject], form) if subject in column else "" for column in figures)
        print_row(
            f"`{subject.path.stem}`", str(subject.streams), f"{subject.live // MIB:,}", *cells
        )
    return figures


def judged(figure: float, form: str, target: float | None, relation: str = "at most") -> str:
    if target is None:
        return format(figure, form)
    is_met = figure < target if relation == "under" else figure <= target
    return f"{figure:{form}} ({'met' if is_met else '**missed**'}: {relation} {target:,g})"


def print_summary(title: str, cells: Iterable[str]) -> None:
    print_row(f"**{title}**", "", "", *cells)


def print_ratios(
    title: str,
    combine: Callable[[Iterable[float]], float],
    figures: list[Figures],
    targets: Iterable[float | None],
) -> None:
    cells = (
        judged(combine(column.values()), ".3f", target) if column else ""
        for column, target in zip(figures, targets, strict=True)
    )
    print_summary(title, cells)


def overhead(calls: str, passes: int, *flags: str) -> Callable[[Subject], float]:
    return lambda subject: subject.pooled(calls, passes, *flags).overhead


def driver_calls(calls: str, passes: int) -> Callable[[Subject], float]:
    return lambda subject: subject.pooled(calls, passes).driver_calls


def reserved_table(subjects: list[Subject]) -> None:
    print("Reserved over live, with the default settings:\n")
    columns = [
        Column(MODEL, lambda subject: subject.modelled[0].overhead),
        *(Column(calls.title(), overhead(calls, 1)) for calls in CALLS),
        Column(f"{MODEL}, {PASSES} passes", lambda subject: subject.modelled[-1].overhead),
        *(Column(f"{c.title()}, {PASSES} passes", overhead(c, PASSES)) for c in CALLS),
    ]
    figures = print_columns(subjects, columns, ".3f")
    single = [{s: ratio for s, ratio in column.items() if s.streams == 1} for column in figures]
    print_ratios("Geometric mean", geometric_mean, figures, (None, 1.05, 1.05, None, 1.07, 1.07))
    print_ratios("Worst of one stream", max, single, (None, 1.12, 1.12) * 2)
    print_ratios("Worst", max, figures, (None, 1.25, 1.25) * 2)


def calls_table(subjects: list[Subject]) -> None:
    print("Driver calls that get or return memory, with the default settings:\n")
    first = [
        Column(MODEL, lambda subject: subject.modelled[0].driver_calls),
        *(Column(calls.title(), driver_calls(calls, 1)) for calls in CALLS),
    ]
    last = [
        Column(f"{MODEL}, pass {PASSES}", lambda subject: subject.modelled[-1].driver_calls),
        *(Column(f"{c.title()}, pass {PASSES}", driver_calls(c, PASSES)) for c in CALLS),
    ]
    sums = [sum(column.values()) for column in print_columns(subjects, first + last, ",")]
    rates = [1000 * total / sum(len(subject.events) for subject in subjects) for total in sums]
    sum_targets = None, sums[0], sums[0], None, None, None
    rate_targets = None, None, None, None, 1, 1
    print_summary("Sum", (judged(s, ",", t) for s, t in zip(sums, sum_targets, strict=True)))
    print_summary(
        "In 1,000 events",
        (judged(r, ".2f", t, "under") for r, t in zip(rates, rate_targets, strict=True)),
    )


def vmm_table(subjects: list[Subject]) -> None:
    print("Reserved, and the smallest limit that fits, over live, with `GPUPOOL_BACKING=vmm`:\n")
    vmm = "--backing", "vmm"

    def limit(calls: str) -> Callable[[Subject], float | None]:
        return lambda s: (
            s.smallest_limit("--as", calls, *vmm) if s.live > SMALLEST_TO_LIMIT else None
        )

    columns = [
        Column(MODEL, lambda subject: subject.modelled[0].overhead),
        *(Column(calls.title(), overhead(calls, 1, *vmm)) for calls in CALLS),
        *(Column(f"Limit, {calls}", limit(calls)) for calls in CALLS),
    ]
    figures = print_columns(subjects, columns, ".3f")
    print_ratios("Geometric mean", geometric_mean, figures, (None, 1.03, 1.03, None, None))
    print_ratios("Worst", max, figures, (None, None, None, 1.02, 1.02))


TABLES = {"reserved": reserved_table, "calls": calls_table, "vmm": vmm_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpupool", type=Path)
    parser.add_argument("folders", type=Path, nargs="+", help="of RMM logs, named *.csv")
    parser.add_argument("--only", choices=TABLES, action="append")
    arguments = parser.parse_args()

    subjects = []
    for folder in arguments.folders:
        logs = (Subject(arguments.gpupool, path) for path in sorted(folder.glob("*.csv")))
        large = [subject for subject in logs if subject.live > SMALLEST_TRACE]
        if not large:
            parser.error(f"{folder} has no *.csv log with over {SMALLEST_TRACE // MIB} MiB live")
        subjects += sorted(large, key=lambda subject: subject.streams)

    for name in arguments.only or TABLES:
        TABLES[name](subjects)
        print()


if __name__ == "__main__":
    main()
