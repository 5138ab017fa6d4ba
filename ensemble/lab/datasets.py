"""From labelled folders, EMBER2024 JSON lines and tables to a `Dataset`."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ensemble import samples
from ensemble.errors import InputError, SampleError
from ensemble.evidence import header
from ensemble.evidence.behavior.report import SandboxReport, names_in
from ensemble.evidence.behavior.traces import Recorder, Traces
from ensemble.evidence.memory import features as memory
from ensemble.evidence.pe import vector
from ensemble.evidence.pool import Pool
from ensemble.lab import further
from ensemble.lab.cases import Case, find_cases
from ensemble.lab.cells import LABELS, parse_family, parse_kind, parse_label, parse_time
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
    family: str | None = None,
    advance: Callable[[int], object] = lambda rows: None,
) -> Dataset:
    """Every row, in order, duplicates included.

    A path is a table, JSON lines, a folder of those, or a folder with the subfolders `benign` and
    `malicious`. The files below `benign` and `malicious` all get that label. The views read are those that
    the tree `providers` need, or else `view`, or else the richest one that the input has.
    With `family`, that column or a subfolder's name is read as the family, and every row is malicious.
    """
    wanted: dict[ViewName, tuple[str, ...]] = {view: ()} if view else {}
    for spec in providers or ():
        if spec.view and spec.engine in TREE_ENGINES:
            wanted[spec.view] = tuple(dict.fromkeys((*wanted.get(spec.view, ()), *(spec.features or ()))))
    with Pool(settings) as pool:
        reader = _Reader(settings, pool, family or label, bool(family), wanted, advance)
        for path in [paths] if isinstance(paths, Path) else paths:
            reader.read(path)
        for value, folders in enumerate((benign, malicious)):
            for folder in folders:
                reader.read_files(folder, value)
    if not len(reader.rows):
        raise InputError(" ".join(["There are no rows to read.", *reader.rows.notes]))
    dataset = reader.rows.finish()
    if "behavior" not in dataset.views:
        return dataset
    matrix = further.calls_matrix(Traces(*reader.calls.parts()), wanted.get("behavior", ()))
    return replace(dataset, views={**dataset.views, "behavior": matrix})


@dataclass
class _Reader:
    settings: Settings
    pool: Pool
    label: str
    by_family: bool
    wanted: dict[ViewName, tuple[str, ...]]
    advance: Callable[[int], object]
    rows: Collector = field(default_factory=Collector)
    calls: Recorder = field(default_factory=Recorder)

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
        labelled = [entry for entry in subfolders if self.by_family or entry.name.casefold() in LABELS]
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
            if self.by_family:
                self.read_files(entry, 1, parse_family(samples.name_of(entry.name) or ""))
            else:
                self.read_files(entry, LABELS[entry.name.casefold()])
        for entry in () if labelled else files:
            self.read(entry)

    def read_files(self, folder: Path, label: int, family: str = "") -> None:
        """A file's source is the subfolder that holds it, such as its package."""
        from ensemble.evidence.examine import examine_path

        cases = find_cases(folder)
        paths = [case.file for case in cases if case.file]
        beside = [view for view in further.FURTHER_VIEWS if any(getattr(case, view) for case in cases)]
        views = self._usable(folder, [*(FILE_VIEWS if paths or not beside else ()), *beside])
        if views[0] in beside:
            return self._read_further(folder, cases, views[0], label, family)
        views = [view for view in views if view in FILE_VIEWS]
        skipped: Counter[str] = Counter()
        first: dict[str, Path] = {}
        results = self.pool.map(partial(examine_path, limit=self.settings.max_file_size), paths)
        for path, result in zip(paths, results, strict=True):
            self.advance(1)
            if isinstance(result, SampleError) or result.facts is None:
                cause = result.code if isinstance(result, SampleError) else "not a PE file"
                skipped[cause] += 1
                first.setdefault(cause, path)
                continue
            self.rows.add(
                {name: Matrix(FILE_VIEWS[name], result.views[name].row(None)[None]) for name in views},
                hashes=[result.sha256],
                kinds=[result.facts.kind],
                **_described(folder, path, label, family),
            )
        for cause, count in skipped.items():
            self.rows.notes.append(f"Skipped {count:,} in {folder} ({cause}), such as {first[cause]}.")
        return None

    def _read_further(self, folder: Path, cases: list[Case], view: ViewName, label: int, family: str) -> None:
        paths = [path for case in cases if (path := getattr(case, view))]
        read = partial(further.read_case, view=view, limit=self.settings.max_evidence_size)
        faults = []
        for path, result in zip(paths, self.pool.map(read, paths), strict=True):
            self.advance(1)
            described = _described(folder, path, label, family)
            if isinstance(result, SampleError):
                faults.append(f"{path}: {result}")
            elif isinstance(result, SandboxReport):
                trace = result.view.trace
                calls = self._record([map(trace.names.__getitem__, trace.calls.tolist())])
                self.rows.add({view: calls}, hashes=[result.hashes.get("sha256", "")], **described)
            else:
                self.rows.add({view: Matrix(memory.FEATURES, result.vector[None])}, **described)
        if faults:
            self.rows.notes.append(f"Skipped {len(faults):,} in {folder}, such as {faults[0]}")

    def _record(self, traces: Sequence[Iterable[str]]) -> Matrix:
        """A placeholder: the features of calls are chosen when all have been read."""
        for trace in traces:
            self.calls.begin()
            self.calls.add(trace)
        return Matrix(("",), np.zeros((len(traces), 1), np.float32))

    def _read_records(self, path: Path) -> None:
        self._usable(path, ["ember"])
        for number, line in enumerate(_lines(path), 1):
            if not line.strip():
                continue
            try:
                record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
                if self.label not in record:
                    raise ValueError(f"it has no '{self.label}'; name the label's key with --label")
                cell = str(record[self.label])
                label, family = (1, parse_family(cell)) if self.by_family else (parse_label(cell), "")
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
                families=[family],
            )
            self.advance(1)

    def _read_table(self, path: Path) -> None:
        table = Table(path, self.label)
        label = table.label_column(self.label)
        inputs = self._table_inputs(table, label)
        calls = inputs.pop("behavior", ())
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
            "families": (label if self.by_family else None, parse_family),
        }
        texts = [label, *calls, *(column for column, _ in described.values() if column)]
        for batch in table.batches(list(present.values()), texts):
            views = {view: _matrix(view, inputs[view], batch, pick) for view, pick in picks.items()}
            if calls:
                cells = zip(*(batch.texts[column] for column in calls), strict=True)
                views["behavior"] = self._record([names_in(" ".join(row)) for row in cells])
            columns = {
                key: batch.parsed(column, parse) for key, (column, parse) in described.items() if column
            }
            if "header" in views and "kinds" not in columns:
                columns["kinds"] = [_kind(*row) for row in views["header"].values[:, _KIND_FEATURES].tolist()]
            names = [f"{path}:{row}" for row in batch.rows]
            labels = [1] * len(names) if self.by_family else batch.labels(label)
            self.rows.add(views, labels=labels, names=names, **columns)
            self.advance(len(names))

    def _table_inputs(self, table: Table, label: str) -> dict[ViewName, tuple[str, ...]]:
        """For each view to read, the names of the columns that it is made from."""
        inputs: dict[ViewName, tuple[str, ...]] = {}
        if all(map(table.find, FILE_VIEWS["ember"])):
            inputs["ember"] = FILE_VIEWS["ember"]
        if sum(bool(table.find(name)) for name in header.FIELDS) >= MIN_HEADER_FIELDS:
            inputs["header"] = header.FIELDS
        if calls := further.call_columns(table):
            inputs["behavior"] = tuple(calls)
        if further.holds_memory(table):
            inputs["memory"] = memory.FEATURES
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
    "behavior": "sandbox reports or a table with a column `calls` of API names",
    "memory": "Volatility 3 output or a table with VolMemLyzer's columns, such as pslist.nproc",
    "table": "a table with their own numeric columns",
}
_KIND_FEATURES = [header.FEATURES.index("dll"), header.FEATURES.index("Subsystem")]


def _described(folder: Path, path: Path, label: int, family: str) -> dict[str, list[Any]]:
    source = samples.name_of("".join(path.relative_to(folder).parts[:-1][:1]))
    return {"labels": [label], "names": [samples.name_of(path)], "sources": [source], "families": [family]}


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
