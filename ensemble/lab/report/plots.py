"""Where a line plot's marks go. The template draws them, so that every text passes through its escaping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ensemble.lab.report.detection import Line

WIDTH, HEIGHT = 250, 200


@dataclass(frozen=True, slots=True)
class Axis:
    """It runs from its first tick to its last."""

    title: str
    ticks: dict[float, str]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1."""
        ends = (min(self.ticks), max(self.ticks))
        value, low, high = (math.log(it) if self.logarithmic else it for it in (value, *ends))
        return (value - low) / (high - low)

    def marks(self, length: int) -> list[tuple[float, str]]:
        return [(round(self.place(value) * length, 1), label) for value, label in self.ticks.items()]


def linear(title: str, values: Sequence[float] = (0, 1), percent: bool = True) -> Axis:
    """About five round steps that hold the values."""
    low, high = min(values), max(*values, min(values) + 1e-3)
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5.001 >= high - low)
    ticks = [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(title, {it: f"{it * 100:,g}%" if percent else f"{it:g}" for it in ticks})


def decades(title: str, lowest: float) -> Axis:
    powers = range(min(math.floor(math.log10(lowest)), -1), 1)
    return Axis(title, {10.0**power: f"{10.0**power * 100:g}%" for power in powers}, logarithmic=True)


def multiples(title: str, factors: Sequence[float]) -> Axis:
    return Axis(title, {factor: f"\N{MULTIPLICATION SIGN}{factor:g}" for factor in factors}, logarithmic=True)


def categories(title: str, names: Sequence[str]) -> Axis:
    """The names stand at 0, 1, 2 and so on, and at most four are written out."""
    every = math.ceil(len(names) / 4)
    return Axis(title, {index: "" if index % every else name for index, name in enumerate(names)})


def places(line: Line, x: Axis, y: Axis) -> Line:
    return [(round(x.place(a) * WIDTH, 1), round((1 - y.place(b)) * HEIGHT, 1)) for a, b in line]
