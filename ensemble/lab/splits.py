"""Splitting rows so that a model is judged on what it could not have seen: later files, or other sources."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ensemble.errors import InputError
from ensemble.lab.rows import Dataset, Index

Split = Literal["time", "source", "random"]
MIN_SOURCES = 3


def choose_split(dataset: Dataset, rows: Index, asked: Split | None) -> Split:
    """The split asked for, if the data allows it; else the strictest that it allows."""
    obstacles: dict[Split, str] = {
        "time": _time_obstacle(dataset, rows),
        "source": _source_obstacle(dataset, rows),
        "random": "",
    }
    if asked and obstacles[asked]:
        raise InputError(f"Cannot split by {asked}: {obstacles[asked]}.")
    return asked or next(split for split, obstacle in obstacles.items() if not obstacle)


def hold_out(dataset: Dataset, rows: Index, split: Split, share: float, seed: int) -> tuple[Index, Index]:
    """The rows to train on, and about `share` of each class to test on: by time, the latest."""
    if not share:
        return rows, rows[:0]
    if split == "source":
        folds = assign_folds(dataset, rows, split, max(round(1 / share), 2), seed)
        held = folds == folds.max()  # the first folds have the largest sources
    else:
        held = _positions(dataset, rows, split, seed) >= 1 - share
    return rows[~held], rows[held]


def assign_folds(dataset: Dataset, rows: Index, split: Split, count: int, seed: int) -> NDArray[np.intp]:
    """A fold for each row: spans of time, whole sources, or random shares of each class."""
    if split != "source":
        return (_positions(dataset, rows, split, seed) * count).astype(np.intp)
    names, source = np.unique(dataset.sources[rows].astype(str), return_inverse=True)
    sizes = np.zeros((len(names), 2))
    np.add.at(sizes, (source, dataset.labels[rows]), 1)
    sizes /= sizes.sum(0)
    count = min(count, *np.count_nonzero(sizes, axis=0))
    filled, fold_of = np.zeros((count, 2)), np.zeros(len(names), np.intp)
    shuffled = np.random.default_rng(seed).permutation(len(names))
    for index in shuffled[np.argsort(-sizes[shuffled].max(1), kind="stable")]:
        fold_of[index] = np.argmin(filled @ sizes[index])  # where its classes are scarcest
        filled[fold_of[index]] += sizes[index]
    return fold_of[source]


def _positions(dataset: Dataset, rows: Index, split: Split, seed: int) -> NDArray[np.float64]:
    """Each row's place in its own class, from 0 to 1."""
    order = np.random.default_rng(seed).permutation(len(rows))
    if split == "time":
        order = order[np.argsort(dataset.times[rows[order]], kind="stable")]
    positions = np.empty(len(rows))
    for label in np.unique(dataset.labels[rows]):
        members = order[dataset.labels[rows[order]] == label]
        positions[members] = (np.arange(len(members)) + 0.5) / len(members)
    return positions


def _time_obstacle(dataset: Dataset, rows: Index) -> str:
    times = dataset.times[rows]
    if np.isnan(times).any():
        return f"{dataset.names[rows[np.isnan(times)][0]]} has no time, such as a `first_seen` column gives"
    return "" if np.ptp(times) else "all rows have the same time"


def _source_obstacle(dataset: Dataset, rows: Index) -> str:
    for label, word in enumerate(("benign", "malicious")):
        if len(set(dataset.sources[rows[dataset.labels[rows] == label]])) < MIN_SOURCES:
            return f"the {word} rows come from fewer than {MIN_SOURCES} subfolders or values of `source`"
    return ""
