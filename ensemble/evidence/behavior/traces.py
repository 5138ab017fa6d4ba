"""Runs of API calls, under names that are the same for every sandbox."""

import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ensemble.errors import InputError

MOST_CALLS = 10_000_000
MOST_NAMES = 20_000
NAME = re.compile(r"(?<!\w)[A-Za-z_]\w*(?:[.!]\w+)*", re.ASCII)
"""With its module, if it has one: kernel32.dll!CreateFileW."""

# CAPE hooks these below or beside the call that Cuckoo logs.
_ALIASES = {
    "ldrgetprocedureaddressforcaller": "LdrGetProcedureAddress",
    "movefilewithprogresstransacted": "MoveFileWithProgress",
}
_VARIANT = re.compile(r"(?<=[a-z0-9])(Ex)?(_?[AW])?$")


def key_of(name: str) -> str:
    """What a call's spellings share: no letter case, and no A, W or Ex. It is for matching, not to show."""
    return re.sub(r"(?<=..)(ex|[aw_])+$", "", name.lower())


def usual_name(spelling: str) -> str | None:
    """ntdll!ZwOpenKeyEx becomes NtOpenKey. None for text that is no name."""
    if len(spelling) > 200 or not NAME.fullmatch(spelling):
        return None
    name = re.sub(r"(?i)^zw", "Nt", re.split(r"[.!]", spelling)[-1])
    return _ALIASES.get(key_of(name)) or _VARIANT.sub("", name)


@dataclass(frozen=True)
class Traces:
    """`calls` are positions in `names`, one trace after another; `lengths` says how many each trace has."""

    names: tuple[str, ...]
    calls: NDArray[np.uint16]
    lengths: NDArray[np.intp]

    @classmethod
    def of(cls, traces: Iterable[Iterable[str]]) -> Self:
        recorder = Recorder()
        for trace in traces:
            recorder.begin()
            recorder.add(trace)
        return cls(*recorder.parts())

    def __len__(self) -> int:
        return len(self.lengths)

    def each(self) -> Sequence[NDArray[np.uint16]]:
        return np.split(self.calls, np.cumsum(self.lengths)[:-1])

    def take(self, rows: NDArray[np.intp]) -> Self:
        lengths = self.lengths[rows]
        shifts = np.cumsum(self.lengths)[rows] - np.cumsum(lengths)
        return type(self)(self.names, self.calls[np.arange(lengths.sum()) + shifts.repeat(lengths)], lengths)


class Recorder(dict[str, int]):
    """Gathers traces at two bytes a call. It maps each spelling to its name's number, or to 0."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []
        self._calls = array("H")
        self._starts: list[int] = []

    def __missing__(self, spelling: str) -> int:
        if len(self) >= MOST_NAMES:
            raise InputError(f"The calls have over {MOST_NAMES:,} different names, so they are no API calls.")
        number = 0
        if name := usual_name(spelling):
            number = self._numbers.setdefault(key_of(name), len(self._names) + 1)
            self._names += [name] * (number > len(self._names))
        self[spelling] = number
        return number

    def begin(self) -> None:
        self._starts.append(len(self._calls))

    def add(self, spellings: Iterable[str]) -> None:
        self._calls.extend(filter(None, map(self.__getitem__, spellings)))
        if len(self._calls) - self._starts[-1] > MOST_CALLS:
            raise InputError(f"A sandbox report may hold at most {MOST_CALLS:,} calls.")

    def parts(self) -> tuple[tuple[str, ...], NDArray[np.uint16], NDArray[np.intp]]:
        calls = np.array(self._calls, np.uint16) - np.uint16(1)
        return tuple(self._names), calls, np.diff([*self._starts, len(calls)])
