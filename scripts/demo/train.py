"""Trains a network to guess the next letter of Python's reference manual, which Python ships.

The arithmetic is NumPy's, since the simulated driver runs no kernels, but every batch that it
trains on has been to the device and back. With --host it skips the device, and prints the same.
"""

import argparse
import os
import re
from collections.abc import Iterable, Iterator
from pydoc_data.topics import topics

# The matrices are small, and BLAS threads that spin make a busy machine ten times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import device
import numpy as np
from device import Array
from numpy.typing import NDArray

ALPHABET = " abcdefghijklmnopqrstuvwxyz"
WINDOW = 8  # the letters that the network sees, and the one that it must guess
INPUTS = (WINDOW - 1) * len(ALPHABET)
HIDDEN = 128
BATCH_ROWS = range(128, 513)  # sizes vary, as they do when batches are cut by sentence
HELD_OUT_ROWS = 4096
STEPS = 1000
STEPS_PER_LINE = 200
LEARNING_RATE = 0.2
MOMENTUM = 0.9

Letters = NDArray[np.int64]


def manual() -> Letters:
    text = re.sub("[^a-z]+", " ", " ".join(dict.fromkeys(topics.values())).lower())
    return np.array([ALPHABET.index(letter) for letter in text])


def windows(text: Letters, rows: int, random: np.random.Generator) -> Array:
    """Random windows of the text, one to a row, with each letter one-hot."""
    starts = random.integers(len(text) - WINDOW, size=(rows, 1))
    letters = text[starts + np.arange(WINDOW)]
    one_hot: Array = np.eye(len(ALPHABET), dtype=np.float32)[letters]
    return one_hot.reshape(rows, -1)


class Network:
    """A perceptron with one hidden layer, trained by gradient descent with momentum."""

    def __init__(self, random: np.random.Generator) -> None:
        shapes = [(INPUTS, HIDDEN), (HIDDEN, len(ALPHABET))]
        self.weights = [random.standard_normal(shape, np.float32) / 10 for shape in shapes]
        self.velocities = [np.zeros_like(weight) for weight in self.weights]

    def forward(self, inputs: Array) -> tuple[Array, Array]:
        hidden = np.maximum(inputs @ self.weights[0], 0)
        scores = hidden @ self.weights[1]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return hidden, odds / odds.sum(axis=1, keepdims=True)

    def learn(self, batch: Array) -> None:
        inputs, answers = batch[:, :INPUTS], batch[:, INPUTS:]
        hidden, guesses = self.forward(inputs)
        error = ((guesses - answers) / len(batch)).astype(np.float32)
        hidden_error = error @ self.weights[1].T * (hidden > 0)
        gradients = [inputs.T @ hidden_error, hidden.T @ error]
        for layer, gradient in enumerate(gradients):
            self.velocities[layer] = MOMENTUM * self.velocities[layer] - LEARNING_RATE * gradient
            self.weights[layer] += self.velocities[layer]

    def score(self, batch: Array) -> str:
        _, guesses = self.forward(batch[:, :INPUTS])
        answers = batch[:, INPUTS:].argmax(axis=1)
        loss = -np.log(guesses[np.arange(len(batch)), answers]).mean()
        return f"loss {loss:.5f}  accuracy {np.mean(guesses.argmax(axis=1) == answers):.1%}"


def train(network: Network, batches: Iterable[Array]) -> Iterator[int]:
    """Yields the number of steps taken, whenever it is time to evaluate."""
    yield 0
    for step, batch in enumerate(batches, start=1):
        network.learn(batch)
        if step % STEPS_PER_LINE == 0:
            yield step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", action="store_true", help="keep the batches off the device")
    on_host = parser.parse_args().host

    random = np.random.default_rng(0)
    network = Network(random)
    text = manual()
    split = len(text) * 9 // 10
    held_out = windows(text[split:], HELD_OUT_ROWS, random)
    batches = (windows(text[:split], rows, random) for rows in random.choice(BATCH_ROWS, STEPS))

    if on_host:
        for step in train(network, batches):
            print(f"step {step:4}  {network.score(held_out)}")
        return

    with device.context():
        resident = device.Resident(held_out)
        capacity = max(BATCH_ROWS) * held_out[0].nbytes
        for step in train(network, device.round_trip(batches, capacity)):
            print(f"step {step:4}  {network.score(resident.read())}")
        resident.free()


if __name__ == "__main__":
    main()
