"""Providers' scores for labelled rows, from reports, feature data or a table of scores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ensemble.bundle.guest import guest_name, with_guest
from ensemble.bundle.manifest import Bundle
from ensemble.errors import InputError
from ensemble.evidence import header
from ensemble.fusion.decide import Decisions, decide_many
from ensemble.fusion.jury import Jury
from ensemble.fusion.odds import Flags, Floats, Integers
from ensemble.lab.cells import LABELS, parse_kind, parse_time
from ensemble.lab.datasets import FILE_VIEWS, MIN_HEADER_FIELDS, Dataset, load_dataset
from ensemble.lab.further import call_columns, holds_memory
from ensemble.lab.predict import predict
from ensemble.lab.tables import HASH_COLUMNS, TIME_COLUMNS, Table, listing, open_bytes, read_scores
from ensemble.providers.spec import TREE_ENGINES
from ensemble.report import Report
from ensemble.settings import Settings

Texts = NDArray[np.object_]
_DESCRIPTIONS = ("labels", "names", "hashes", "kinds", "times")


@dataclass(frozen=True)
class OpinionTable:
    """Rows in input order. A score is NaN where its provider abstained or, as `failed` says, failed.

    What is unknown is "" in `hashes` and `kinds`, and NaN in `times`. `repeats` marks rows with the same
    features as an earlier one. `own` says that the rows are a team's own files or scores, as feature data,
    which is often public, need not be.
    """

    scores: Mapping[str, Floats]
    labels: Flags
    names: Texts
    hashes: Texts
    kinds: Texts
    times: Floats
    repeats: Flags
    failed: Mapping[str, Flags] = field(default_factory=dict)
    latencies: Mapping[str, float] = field(default_factory=dict)
    own: bool = True
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def matrix(self, providers: Sequence[str]) -> Floats:
        """One column for each of these, all NaN for one that the data did not feed."""
        absent = np.full(len(self), np.nan)
        return np.column_stack([self.scores.get(name, absent) for name in providers])

    def decide(self, jury: Jury, *, explain: bool = False) -> Decisions:
        none = np.zeros(len(self), dtype=bool)
        failed = np.column_stack([self.failed.get(name, none) for name in jury.names])
        kinds = [kind or None for kind in self.kinds]
        return decide_many(self.matrix(jury.names), jury, failed=failed, kinds=kinds, explain=explain)

    def take(self, rows: Integers | Flags) -> Self:
        return replace(
            self,
            scores={name: column[rows] for name, column in self.scores.items()},
            failed={name: column[rows] for name, column in self.failed.items()},
            **{name: getattr(self, name)[rows] for name in (*_DESCRIPTIONS, "repeats")},
        )

    def distinct(self) -> Self:
        return self.take(self.distinct_rows())

    def distinct_rows(self) -> Flags:
        """Each file once, and none that is labelled both ways."""
        disputed = set(self.hashes[self.labels]) & set(self.hashes[~self.labels])
        first = {file: row for row, file in reversed(list(enumerate(self.hashes))) if file not in disputed}
        kept: Flags = self.hashes == ""
        kept[list(first.values())] = True
        return kept & ~self.repeats


def joined(tables: Sequence[OpinionTable]) -> OpinionTable:
    def columns(of: Callable[[OpinionTable], Mapping[str, Any]], absent: object) -> dict[str, Any]:
        names = dict.fromkeys(chain.from_iterable(map(of, tables)))
        return {n: np.concatenate([of(t).get(n, np.full(len(t), absent)) for t in tables]) for n in names}

    return OpinionTable(
        scores=columns(lambda table: table.scores, np.nan),
        failed=columns(lambda table: table.failed, False),
        latencies={name: value for table in tables for name, value in table.latencies.items()},
        own=all(table.own for table in tables),
        notes=tuple(chain.from_iterable(table.notes for table in tables)),
        **{name: np.concatenate([getattr(t, name) for t in tables]) for name in (*_DESCRIPTIONS, "repeats")},
    )


def hosting(bundle: Bundle, table: OpinionTable) -> Bundle:
    """The bundle with the shipped behaviour model seated, if that gave opinions on these rows."""
    return with_guest(bundle) if guest_name(bundle.manifest) in table.scores else bundle


def from_reports(labelled: Iterable[tuple[Report, int]]) -> OpinionTable:
    """A row for each report, or for each member of an archive. A label is 1 for malicious."""
    answers: dict[str, dict[int, float]] = defaultdict(dict)
    failures: dict[str, list[int]] = defaultdict(list)
    latencies: dict[str, list[float]] = defaultdict(list)
    rows, unscored, examples = [], Counter[str](), dict[str, str | None]()
    files = ((file, label) for report, label in labelled for file in report.walk() if not file.members)
    for row, (report, label) in enumerate(files):
        rows.append(
            (label, report.path or "", report.sha256 or "", report.facts.kind if report.facts else "")
        )
        if report.error and not report.providers:
            unscored[report.error.code] += 1
            examples.setdefault(report.error.code, report.path)
        for vote in report.providers:
            if vote.status == "failed":
                failures[vote.name].append(row)
            elif vote.probability is not None:
                answers[vote.name][row] = vote.probability
                latencies[vote.name].append(vote.latency_ms)
    scores = {name: np.full(len(rows), np.nan) for name in answers}
    for name, column in scores.items():
        column[list(answers[name])] = list(answers[name].values())
    labels, names, hashes, kinds = np.array(rows, dtype=object).reshape(-1, 4).T
    notes = [
        f"Not scanned ({code}): {count:,}, such as {examples[code]}." for code, count in unscored.items()
    ]
    notes += [f"{name} failed on {len(where):,} of {len(rows):,} files." for name, where in failures.items()]
    return OpinionTable(
        scores,
        labels.astype(bool),
        names,
        hashes,
        kinds,
        times=np.full(len(rows), np.nan),
        repeats=np.zeros(len(rows), dtype=bool),
        failed={name: np.isin(np.arange(len(rows)), where) for name, where in failures.items()},
        latencies={name: median(values) for name, values in latencies.items()},
        notes=tuple(notes),
    )


def from_dataset(bundle: Bundle, dataset: Dataset) -> OpinionTable:
    """The opinions of the bundle's tree providers that the data can feed."""
    return OpinionTable(
        predict(bundle, dataset),
        dataset.labels.astype(bool),
        dataset.names,
        dataset.hashes,
        dataset.kinds,
        dataset.times,
        repeats=~np.isin(np.arange(len(dataset)), dataset.distinct()),
        own=False,
        notes=dataset.notes,
    )


def from_scores(path: Path, label: str = "label", providers: Sequence[str] | None = None) -> OpinionTable:
    """A table with a column for each of `providers`, or else for each of its numeric columns."""
    read, table = read_scores(path, label, providers), Table(path, label)

    def described(column: str | None, parse: Callable[[str], Any], unknown: object, dtype: type) -> Any:
        if column is None:
            return np.full(len(read.labels), unknown, dtype)
        batches = table.batches([], [column])
        return np.array([value for batch in batches for value in batch.parsed(column, parse)], dtype)

    return OpinionTable(
        dict(zip(read.providers, read.scores.T, strict=True)),
        read.labels.astype(bool),
        names=np.array([f"{path}:{row}" for row in read.rows.tolist()], object),
        hashes=described(table.find(*HASH_COLUMNS), str.lower, "", object),
        kinds=described(table.find("kind"), parse_kind, "", object),
        times=described(table.find(*TIME_COLUMNS), parse_time, np.nan, float),
        repeats=np.zeros(len(read.labels), dtype=bool),
    )


def holds_scores(path: Path, label: str = "label", bundle: Bundle | None = None) -> bool:
    """Whether this is a table with none of the features that models read."""
    if (table := table_at(path, label)) is None:
        return False
    specs = bundle.manifest.providers if bundle else ()
    own_features = (name for spec in specs if spec.view == "table" for name in spec.features or ())
    return not (
        sum(bool(table.find(name)) for name in header.FIELDS) >= MIN_HEADER_FIELDS
        or all(map(table.find, FILE_VIEWS["ember"]))
        or any(map(table.find, own_features))
        or holds_memory(table)
        or call_columns(table)
    )


def family_column(data: Sequence[Path], label: str) -> str | None:
    """`family`, if the data has families and no labels: such a column, or subfolders of other names."""

    def has_only_families(path: Path) -> bool:
        if path.is_dir():
            names = [entry.name.casefold() for entry in path.glob("[!.]*") if entry.is_dir()]
            return len(names) > 1 and LABELS.keys().isdisjoint(names) and not any(path.glob("*.jsonl*"))
        table = table_at(path, label)
        return bool(table and table.find("family") and not table.find(label))

    is_named = label.casefold() == "family"
    return "family" if is_named or (label == "label" and data and all(map(has_only_families, data))) else None


def read_opinions(
    path: Path,
    bundle: Bundle | None,
    settings: Settings,
    *,
    label: str = "label",
    outside: Sequence[str] | None = (),
    advance: Callable[[int], object] = lambda rows: None,
) -> OpinionTable:
    """The opinions in a table of scores, or the bundle's own on feature data.

    `outside` names further columns of scores; None takes all that a table of scores has.
    """
    table = table_at(path, label)
    if bundle and table and call_columns(table):
        bundle = with_guest(bundle)
    specs = bundle.manifest.providers if bundle else ()
    if lacking := [name for name in outside or () if not (table and table.find(name))]:
        raise InputError(f"{path} has no column '{lacking[0]}'.")
    columns = {column: spec.name for spec in specs if table and (column := table.find(spec.name))}
    if bundle and not holds_scores(path, label, bundle):
        if not any(spec.engine in TREE_ENGINES for spec in specs):
            raise InputError(f"{bundle.id} has no models, so it needs a table of scores, not {path}.")
        opinions = from_dataset(
            bundle, load_dataset(path, settings, label=label, providers=specs, advance=advance)
        )
        if others := [name for name in (*columns.values(), *(outside or ())) if name not in opinions.scores]:
            return replace(opinions, scores={**opinions.scores, **from_scores(path, label, others).scores})
        return opinions
    if table is None:
        raise InputError(f"{path} is not a table of scores. Name a bundle with --bundle.")
    if outside is None:
        outside = table.feature_columns(table.label_column(label))
        if table.find("verdict"):  # a predictions file, whose `probability` is the ensemble's own
            outside = [name for name in outside if name != table.find("probability")]
    further = [name for name in outside if table.find(name) not in columns]
    if bundle and not (columns or further):
        raise InputError(
            f"{path} has neither features nor scores for {bundle.id}, whose providers are "
            f"{listing([spec.name for spec in specs])}. Its columns are {listing(table.columns)}. "
            "`maljury calibrate` makes a bundle for a table of scores."
        )
    return from_scores(path, label, [*columns.values(), *further])


def table_at(path: Path, label: str) -> Table | None:
    """None for a folder or for JSON lines."""
    if not path.is_file():
        return None
    with open_bytes(path) as file:
        start = file.read(64).decode("utf-8-sig", "ignore").lstrip()
    return None if start.startswith("{") else Table(path, label)
