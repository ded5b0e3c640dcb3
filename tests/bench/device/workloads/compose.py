"""Workloads of several streams, put together from recordings of one. No program ran this way."""

import random
from collections import deque
from collections.abc import Iterator
from itertools import count

from logs import Event, survivors

# With fewer bytes live than this, besides the weights, a server has no request in hand.
BETWEEN_REQUESTS = 256 << 10


def on_stream(events: list[Event], index: int) -> list[Event]:
    # The handles below 3 name the default streams.
    return [event._replace(stream=0x100 * (index + 1)) for event in events]


def interleave(jobs: list[list[Event]], chance: random.Random) -> Iterator[Event]:
    """Gives each job a stream. They take turns of a few calls, and end at about the same time."""
    queues = [deque(on_stream(job, index)) for index, job in enumerate(jobs)]
    while any(queues):
        (index,) = chance.choices(range(len(jobs)), [len(queue) for queue in queues])
        for _ in range(min(chance.randint(1, 48), len(queues[index]))):
            event = queues[index].popleft()
            yield event._replace(block=event.block * len(jobs) + index)


def serve(recording: list[Event], streams: int, chance: random.Random) -> Iterator[Event]:
    """Loads the weights once, and deals the recording's requests out to concurrent streams."""
    weights = survivors(recording)
    lasting = {event.block for event in weights}
    workers: list[list[Event]] = [[] for _ in range(streams)]
    owners: dict[int, list[Event]] = {}
    live = 0
    for event in recording:
        if event.block not in lasting:
            if live < BETWEEN_REQUESTS:
                worker = min(workers, key=len)
            owners.setdefault(event.block, worker).append(event)
            live += event.size if event.allocates else -event.size
    yield from (event._replace(block=-1 - event.block) for event in on_stream(weights, 0))
    yield from interleave(workers, chance)


def prefetch(recording: list[Event], chance: random.Random) -> Iterator[Event]:
    """A copy stream allocates inputs two ahead of the compute stream, which frees them."""
    ahead: deque[Event] = deque()
    blocks = count(-1, -1)
    for position, event in enumerate(on_stream(recording, 0)):
        if position % 100 == 0:
            size = chance.randint(16, 96) * 3 * 224 * 224 * 4  # A batch of images.
            ahead += on_stream([Event(True, next(blocks), size, 0)], 1)
            yield ahead[-1]
            if len(ahead) > 2:
                yield ahead.popleft()._replace(allocates=False, stream=event.stream)
        yield event


def compose(recorded: dict[str, list[Event]]) -> dict[str, Iterator[Event]]:
    return {
        "composed_prefetch_2": prefetch(recorded["train_checkpoint"], random.Random(1)),
        "composed_jobs_4": interleave(list(recorded.values()), random.Random(2)),
        "composed_server_4": serve(recorded["serve_requests"], 4, random.Random(3)),
        "composed_server_10": serve(recorded["serve_requests"], 10, random.Random(4)),
    }
