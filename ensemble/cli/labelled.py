"""What `calibrate` and `evaluate` read and write. Labelled files go through the real scanner."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ensemble import samples
from ensemble.bundle.manifest import Bundle
from ensemble.cli.output import _inert
from ensemble.cli.progress import with_progress
from ensemble.errors import InputError
from ensemble.fusion.decide import Decisions
from ensemble.lab.cells import LABELS
from ensemble.lab.opinions import OpinionTable, from_reports, joined, read_opinions
from ensemble.lab.tables import listing
from ensemble.settings import Settings


def gather_opinions(
    data: Sequence[Path],
    bundle: Bundle | None,
    settings: Settings,
    *,
    label: str,
    benign: Sequence[Path] = (),
    outside: Sequence[str] | None = (),
) -> OpinionTable:
    """The rows of each path of `data` in turn, and then the files below the `benign` folders."""
    tables = []
    for path in data:
        if folders := _labelled_folders(path):
            table = _scan(folders, bundle, settings)
            if others := sorted(entry.name for entry in set(path.iterdir()) - dict(folders).keys()):
                note = f"These in {path} have no label, and were left out: {listing(others, 5)}."
                table = replace(table, notes=(note, *table.notes))
            tables.append(table)
            continue
        with tqdm(unit=" rows", leave=False, disable=None) as bar:
            tables.append(
                read_opinions(path, bundle, settings, label=label, outside=outside, advance=bar.update)
            )
    if benign:
        tables.append(_scan([(folder, 0) for folder in benign], bundle, settings))
    return joined(tables)


def _labelled_folders(path: Path) -> list[tuple[Path, int]]:
    subfolders = sorted(entry for entry in path.iterdir() if entry.is_dir()) if path.is_dir() else []
    return [
        (folder, LABELS[folder.name.casefold()]) for folder in subfolders if folder.name.casefold() in LABELS
    ]


def _scan(folders: Sequence[tuple[Path, int]], bundle: Bundle | None, settings: Settings) -> OpinionTable:
    from ensemble.local import Scanner

    files = [(path, label) for folder, label in folders for path in samples.find([folder])]
    if not files:
        raise InputError(f"There are no files in {' or '.join(str(folder) for folder, _ in folders)}.")
    paths, labels = zip(*files, strict=True)
    with Scanner(bundle, settings=settings, remember=False, expect=len(paths)) as scanner:
        return from_reports(zip(with_progress(scanner.stream(paths), len(paths)), labels, strict=True))


def write_predictions(path: Path, table: OpinionTable, decisions: Decisions) -> None:
    """One row per input row, in order. With its providers' columns it is a table of scores itself."""

    def texts(column: np.ndarray) -> list[str]:
        return [_inert(text) for text in column]

    def numbers(column: np.ndarray) -> list[float | None]:
        return list(np.where(np.isnan(column), np.array(None), column))

    columns = {
        "name": texts(table.names),
        "hash": texts(table.hashes),
        "kind": table.kinds.tolist(),
        "label": table.labels.astype(int).tolist(),
        "probability": numbers(decisions.probability),
        "verdict": decisions.verdicts,
    }
    for name, scores in table.scores.items():
        columns[f"{name} (provider)" if name in columns else _inert(name)] = numbers(scores)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
