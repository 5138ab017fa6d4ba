"""Features of traces: whether each call, and each run of two or three, occurs.

A feature's name is its calls with spaces between them. Calls that are no feature on their own are dropped
first, so that a sandbox which hooks more than the one that a model learnt from breaks no run. Then repeats
are collapsed.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ensemble.evidence.behavior.traces import Traces, key_of

LONGEST = 3
Integers = NDArray[np.int64]


class Grams:
    """A run's code has its calls' numbers, from 1, as its digits."""

    def __init__(self, features: Sequence[str]) -> None:
        self.width = len(features)
        self._singles = [name for name in features if " " not in name]
        self._numbers = {key_of(name): number for number, name in enumerate(self._singles, 1)}
        self._base = len(self._singles) + 1
        digits = {name: number for number, name in enumerate(self._singles, 1)}
        codes = [
            sum(digits[name] * self._base**place for place, name in enumerate(reversed(feature.split())))
            for feature in features
        ]
        self._columns = np.argsort(codes)
        self._codes = np.array(codes, np.int64)[self._columns]

    def numbers(self, names: Sequence[str]) -> Integers:
        """0 for a call that these features do not know."""
        return np.array([self._numbers.get(key_of(name), 0) for name in names], np.int64)

    def name_of(self, code: int) -> str:
        rest, digit = divmod(code, self._base)
        return f"{self.name_of(rest)} {self._singles[digit - 1]}" if rest else self._singles[digit - 1]

    def runs(self, traces: Traces) -> Iterator[tuple[Integers, Integers]]:
        """For each length in turn: every run's trace, and its code."""
        calls = self.numbers(traces.names)[traces.calls]
        owners = np.arange(len(traces)).repeat(traces.lengths)
        calls, owners = calls[calls > 0], owners[calls > 0]
        is_new = np.ones(len(calls), bool)
        is_new[1:] = (calls[1:] != calls[:-1]) | (owners[1:] != owners[:-1])
        calls, owners = calls[is_new], owners[is_new]
        codes = calls
        for more in range(LONGEST):
            if more:
                codes = codes[:-1] * self._base + calls[more:]
            is_whole = owners[more:] == owners[: len(codes)]
            yield owners[more:][is_whole], codes[is_whole]

    def cells(self, traces: Traces) -> Iterator[tuple[Integers, Integers]]:
        """The rows and columns of the matrix that are 1, some of them more than once."""
        for owners, codes in self.runs(traces):
            places = np.minimum(self._codes.searchsorted(codes), self.width - 1)
            found = self._codes[places] == codes
            yield owners[found], self._columns[places[found]]

    def matrix(self, traces: Traces) -> NDArray[np.float32]:
        values = np.zeros((len(traces), self.width), np.float32)
        for cells in self.cells(traces):
            values[cells] = 1
        return values


@lru_cache(maxsize=16)
def grams_of(features: tuple[str, ...]) -> Grams:
    return Grams(features)
