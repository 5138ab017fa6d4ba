"""The review queue: files whose action is `review` and that have no label or listing, most urgent first."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, func, literal_column, or_, select, tuple_

from ensemble.history import MOST_HASHES
from ensemble.report import Report, Result
from ensemble.store import marks
from ensemble.store.schema import chunks, files, reports

GroupBy = Literal["import_hash", "archive"]

_IS_QUEUED = files.c.queued.is_not(None)
_ORDER = (files.c.queued.desc(), files.c.report_id.desc())
_STRIDE = 200


class Item(Result):
    """A file in a listing. `report` has the lists and labels applied, and no members."""

    report: Report
    time: datetime
    archive: str | None


class Group(Result):
    """`key` is the import hash or the archive's SHA-256, or None for a file that stands alone."""

    key: str | None
    size: int
    items: list[Item]


def items(connection: Connection, report_ids: Sequence[int]) -> dict[int, Item]:
    """In the order given."""
    query = select(reports.c.id, reports.c.created, files.c.archive, reports.c.body)
    query = query.join(files, files.c.sha256 == reports.c.sha256)
    rows = [
        row for ids in chunks(report_ids) for row in connection.execute(query.where(reports.c.id.in_(ids)))
    ]
    answers = marks.overruled(connection, [Report.model_validate_json(row.body) for row in rows])
    found = {
        row.id: Item(report=answer.replace(members=[]), time=row.created, archive=row.archive)
        for row, answer in zip(rows, answers, strict=True)
    }
    return {number: found[number] for number in report_ids if number in found}


def size(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(files).where(_IS_QUEUED)) or 0


def groups(connection: Connection, by: GroupBy | None, limit: int, offset: int, shown: int) -> list[Group]:
    """A group is as urgent as its most urgent file, and comes with its first `shown` files."""
    if by is None:
        query = select(files.c.report_id).where(_IS_QUEUED).order_by(*_ORDER).limit(limit).offset(offset)
        found = items(connection, connection.scalars(query).all())
        return [Group(key=None, size=1, items=[item]) for item in found.values()]
    column = files.c[by]
    heads = list(islice(_heads(connection, column), offset, offset + limit))
    keys = [key for key, _ in heads if key]
    counting = select(column, func.count()).where(column.in_(keys), _IS_QUEUED).group_by(column)
    sizes: dict[str | None, int] = dict(connection.execute(counting).all())
    leaders = [
        _first(connection, files.c.report_id, by, key, shown) if sizes.get(key, 1) > 1 and key else [head]
        for key, head in heads
    ]
    found = items(connection, [number for numbers in leaders for number in numbers])
    return [
        Group(key=key, size=sizes.get(key, 1), items=[found[number] for number in numbers if number in found])
        for (key, _), numbers in zip(heads, leaders, strict=True)
    ]


def hashes_in(connection: Connection, by: GroupBy, key: str) -> list[str]:
    return _first(connection, files.c.sha256, by, key, MOST_HASHES)


def recently_flagged(connection: Connection, limit: int) -> list[Item]:
    is_flagged = reports.c.severity.op(">", is_comparison=True)(literal_column("1"))  # as the index has it
    query = select(reports.c.id).where(is_flagged).order_by(reports.c.id.desc()).limit(limit)
    return list(items(connection, connection.scalars(query).all()).values())


def _first(
    connection: Connection, wanted: ColumnElement[Any], by: GroupBy, key: str, limit: int
) -> list[Any]:
    query = select(wanted).where(files.c[by] == key, _IS_QUEUED).order_by(*_ORDER).limit(limit)
    return list(connection.scalars(query))


def _heads(connection: Connection, column: ColumnElement[Any]) -> Iterator[tuple[str | None, int]]:
    """Each group's key and most urgent report, from one walk down the index that skips the groups seen."""
    seen: set[str] = set()
    walk = (
        select(column, files.c.queued, files.c.report_id).where(_IS_QUEUED).order_by(*_ORDER).limit(_STRIDE)
    )
    query = walk
    while rows := connection.execute(query).all():
        for key, _, report_id in rows:
            if key not in seen:
                seen.update([key] if key else [])
                yield key, report_id
        further = tuple_(files.c.queued, files.c.report_id) < tuple_(*rows[-1][1:])
        query = walk.where(further, or_(column.is_(None), column.not_in(seen)))
