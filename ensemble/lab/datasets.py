"""From labelled folders, EMBER2024 JSON lines and tables to a `Dataset`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ensemble import samples
from ensemble.errors import InputError, SampleError
from ensemble.evidence import header
from ensemble.evidence.pe import vector
from ensemble.lab.cells import LABELS, parse_kind, parse_label, parse_time
from ensemble.lab.rows import Collector, Dataset, Matrix
from ensemble.lab.tables import HASH_COLUMNS, TIME_COLUMNS, Batch, Table, listing, open_bytes
from ensemble.providers.spec import TREE_ENGINES, ProviderSpec, ViewName
from ensemble.settings import Settings

__all__ = ["Dataset", "Matrix", "load_dataset"]

FILE_VIEWS: dict[ViewName, tuple[str, ...]] = {"ember": tuple(vector.FEATURES), "header": header.FEATURES}
"""The views that a scan makes of a file, with their features."""
MIN_HEADER_FIELDS = 5
MAX_RECORD = 64 * 2**20
_DATA_FILES = (".jsonl", ".jsonl.gz", ".parquet", ".csv", ".csv.gz")


def load_dataset(
    paths: Path | Iterable[Path],
    settings: Settings,
    *,
    label: str = "label",
    providers: Sequence[ProviderSpec] | None = None,
    view: ViewName | None = None,
    benign: Iterable[Path] = (),
    malicious: Iterable[Path] = (),
    advance: Callable[[int], object] = lambda rows: None,
) -> Dataset:
    """Every row, in order, duplicates included.

    A path is a table, JSON lines, a folder of those, or a folder with the subfolders `benign` and
    `malicious`. The files below `benign` and `malicious` all get that label. The views read are those that
    the tree `providers` need, or else `view`, or else the richest one that the input has.
    """
    wanted: dict[ViewName, tuple[str, ...]] = {view: ()} if view else {}
    for spec in providers or ():
        if spec.view and spec.engine in TREE_ENGINES:
            wanted[spec.view] = tuple(dict.fromkeys((*wanted.get(spec.view, ()), *(spec.features or ()))))
    reader = _Reader(settings, label, wanted, advance)
    for path in [paths] if isinstance(paths, Path) else paths:
        reader.read(path)
    for value, folders in enumerate((benign, malicious)):
        for folder in folders:
            reader.read_files(folder, value)
    if not len(reader.rows):
        raise InputError(" ".join(["There are no rows to read.", *reader.rows.notes]))
    return reader.rows.finish()


@dataclass
class _Reader:
    settings: Settings
    label: str
    wanted: dict[ViewName, tuple[str, ...]]
    advance: Callable[[int], object]
    rows: Collector = field(default_factory=Collector)

    def read(self, path: Path) -> None:
        if path.is_dir():
            return self._read_folder(path)
        if not path.is_file():
            raise InputError(f"{path} is not a file or a folder.")
        with open_bytes(path) as file:
            is_json = file.read(64).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        return self._read_records(path) if is_json else self._read_table(path)

    def _read_folder(self, folder: Path) -> None:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
        subfolders = [entry for entry in entries if entry.is_dir()]
        labelled = [entry for entry in subfolders if entry.name.casefold() in LABELS]
        files = [entry for entry in entries if entry.name.lower().endswith(_DATA_FILES)]
        if not labelled and not files:
            raise InputError(
                f"{folder} has no labels. Put its files in subfolders named benign and malicious, "
                "or name a table or a JSON lines file."
            )
        used = set(labelled or files)
        if others := [entry.name for entry in entries if entry not in used]:
            self.rows.notes.append(f"Not read from {folder}, for want of a label: {listing(others, 5)}.")
        for entry in labelled:
            self.read_files(entry, LABELS[entry.name.casefold()])
        for entry in () if labelled else files:
            self.read(entry)

    def read_files(self, folder: Path, label: int) -> None:
        """A file's source is the subfolder that holds it, such as its package."""
        from ensemble.evidence.examine import examine_path
        from ensemble.evidence.pool import Pool

        views = self._usable(folder, list(FILE_VIEWS))
        paths = list(samples.find([folder]))
        skipped: Counter[str] = Counter()
        first: dict[str, Path] = {}
        with Pool(self.settings) as pool:
            results = pool.map(partial(examine_path, limit=self.settings.max_file_size), paths)
            for path, result in zip(paths, results, strict=True):
                self.advance(1)
                if isinstance(result, SampleError) or result.facts is None:
                    cause = result.code if isinstance(result, SampleError) else "not a PE file"
                    skipped[cause] += 1
                    first.setdefault(cause, path)
                    continue
                self.rows.add(
                    {name: Matrix(FILE_VIEWS[name], result.views[name].row(None)[None]) for name in views},
                    labels=[label],
                    names=[samples.name_of(path)],
                    hashes=[result.sha256],
                    sources=[samples.name_of("".join(path.relative_to(folder).parts[:-1][:1]))],
                    kinds=[result.facts.kind],
                )
        for cause, count in skipped.items():
            self.rows.notes.append(f"Skipped {count:,} in {folder} ({cause}), such as {first[cause]}.")

    def _read_records(self, path: Path) -> None:
        self._usable(path, ["ember"])
        for number, line in enumerate(_lines(path), 1):
            if not line.strip():
                continue
            try:
                record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
                if self.label not in record:
                    raise ValueError(f"it has no '{self.label}'; name the label's key with --label")
                label = parse_label(str(record[self.label]))
                time = parse_time(str(record.get("first_submission_date")))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path}, line {number}: {error}.") from None
            try:
                row, kind = vector.vectorize(record), _kind_of(record)
            except (LookupError, ValueError, TypeError, AttributeError) as error:
                raise InputError(f"{path}, line {number}: not an EMBER v3 record ({error!r}).") from None
            self.rows.add(
                {"ember": Matrix(FILE_VIEWS["ember"], row[None])},
                labels=[label],
                names=[f"{path}:{number}"],
                hashes=[str(record.get("sha256") or "").lower()],
                times=[time],
                sources=[str(record.get("source") or "")],
                kinds=[kind],
            )
            self.advance(1)

    def _read_table(self, path: Path) -> None:
        table = Table(path, self.label)
        label = table.label_column(self.label)
        inputs = self._table_inputs(table, label)
        found = {name: table.find(name) for names in inputs.values() for name in names}
        if missing := [name for name, column in found.items() if column is None]:
            self.rows.notes.append(f"{path} lacks these columns, which count as missing: {listing(missing)}.")
        present = {name: column for name, column in found.items() if column}
        # A missing name points one past the numbers, at a column of NaN.
        position = dict.fromkeys(missing, len(present)) | {name: index for index, name in enumerate(present)}
        picks = {view: np.array([position[name] for name in names]) for view, names in inputs.items()}
        described: dict[str, tuple[str | None, Callable[[str], Any]]] = {
            "hashes": (table.find(*HASH_COLUMNS), str.lower),
            "times": (table.find(*TIME_COLUMNS), parse_time),
            "sources": (table.find("source"), str),
            "kinds": (table.find("kind"), parse_kind),
        }
        texts = [label, *(column for column, _ in described.values() if column)]
        for batch in table.batches(list(present.values()), texts):
            views = {view: _matrix(view, inputs[view], batch, pick) for view, pick in picks.items()}
            columns = {
                key: batch.parsed(column, parse) for key, (column, parse) in described.items() if column
            }
            if "header" in views and "kinds" not in columns:
                columns["kinds"] = [_kind(*row) for row in views["header"].values[:, _KIND_FEATURES].tolist()]
            names = [f"{path}:{row}" for row in batch.rows]
            self.rows.add(views, labels=batch.labels(label), names=names, **columns)
            self.advance(len(names))

    def _table_inputs(self, table: Table, label: str) -> dict[ViewName, tuple[str, ...]]:
        """For each view to read, the names of the columns that it is made from."""
        inputs: dict[ViewName, tuple[str, ...]] = {}
        if all(map(table.find, FILE_VIEWS["ember"])):
            inputs["ember"] = FILE_VIEWS["ember"]
        if sum(bool(table.find(name)) for name in header.FIELDS) >= MIN_HEADER_FIELDS:
            inputs["header"] = header.FIELDS
        if "table" in self.wanted or not (self.wanted or inputs):
            own = self.wanted.get("table") or self.rows.features("table") or table.feature_columns(label)
            if any(map(table.find, own)):
                inputs["table"] = tuple(own)
        return {view: inputs[view] for view in self._usable(table.path, list(inputs))}

    def _usable(self, path: Path, offered: list[ViewName]) -> list[ViewName]:
        views = [view for view in offered if view in self.wanted] if self.wanted else offered
        if not views:
            needs = "; or ".join(_NEEDS.get(view, f"the view {view}") for view in self.wanted or ["table"])
            raise InputError(f"{path} cannot feed these models, which need {needs}.")
        return views


_NEEDS = {
    "ember": "PE files or EMBER v3 records",
    "header": "PE files or a table of header fields by pefile's names, such as SizeOfCode",
    "table": "a table with their own numeric columns",
}
_KIND_FEATURES = [header.FEATURES.index("dll"), header.FEATURES.index("Subsystem")]


def _matrix(view: ViewName, names: tuple[str, ...], batch: Batch, pick: Any) -> Matrix:
    numbers = np.pad(batch.numbers, ((0, 0), (0, 1)), constant_values=np.nan).take(pick, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold counts as missing
        if view == "header":
            return Matrix(header.FEATURES, header.featurize(numbers))
        return Matrix(names, numbers.astype(np.float32))


def _kind(is_library: float, subsystem: float) -> str:
    if math.isnan(is_library):
        return ""
    return "driver" if subsystem == 1 else "DLL" if is_library else "EXE"


def _kind_of(record: dict[str, Any]) -> str:
    if not (headers := record["header"]):
        return ""
    is_native = headers["optional"]["subsystem"] == "IMAGE_SUBSYSTEM_NATIVE"
    return _kind("DLL" in headers["coff"]["characteristics"], is_native)


def _lines(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        while line := file.readline(MAX_RECORD):
            if len(line) == MAX_RECORD:
                raise InputError(f"{path} has a line of over {MAX_RECORD >> 20} MiB: it is not JSON lines.")
            yield line
