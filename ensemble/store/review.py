"""The review queue: files whose action is `review` and that have no label or listing, most urgent first."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, literal_column, or_, select, tuple_

from ensemble.history import MOST_HASHES
from ensemble.report import Report, Result
from ensemble.store import marks
from ensemble.store.schema import chunks, files, reports
from ensemble.store.statements import Statement

GroupBy = Literal["import_hash", "archive"]

MOST_COUNTED = 100_000

_IS_QUEUED = files.c.queued.is_not(None)
_ORDER = (files.c.queued.desc(), files.c.report_id.desc())
_STRIDE = 200


class Item(Result):
    """A file in a listing. `report` has the lists and labels applied, and no members."""

    report: Report
    time: datetime
    archive: str | None


class Group(Result):
    """`key` is the import hash or the archive's SHA-256, or None for a file that stands alone.

    `size` stops at `MOST_HASHES`, which one change takes.
    """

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
    counted = _queued(files.c.report_id, MOST_COUNTED).subquery()
    return connection.scalar(select(func.count()).select_from(counted)) or 0


def groups(connection: Connection, by: GroupBy | None, limit: int, offset: int, shown: int) -> list[Group]:
    """A group is as urgent as its most urgent file, and comes with its first `shown` files."""
    if by is None:
        query = _queued(files.c.report_id, limit).offset(offset)
        found = items(connection, connection.scalars(query).all())
        return [Group(key=None, size=1, items=[item]) for item in found.values()]
    drafts = []
    for key, head in list(islice(_heads(connection, files.c[by]), offset, offset + limit)):
        rows = _LEADERS[by].rows(connection, {"key": key, "shown": shown}) if key else [(head, 1)]
        drafts += [(key, rows[0][1], [number for number, _ in rows])] if rows else []
    found = items(connection, [number for _, _, numbers in drafts for number in numbers])
    return [
        Group(key=key, size=count, items=[found[number] for number in numbers if number in found])
        for key, count, numbers in drafts
    ]


def newest_report(connection: Connection) -> int:
    return connection.scalar(select(func.max(reports.c.id))) or 0


def hashes_in(connection: Connection, by: GroupBy, key: str, newest: int | None) -> list[str]:
    query = _queued(files.c.sha256, MOST_HASHES).where(files.c[by] == key)
    return list(connection.scalars(query if newest is None else query.where(files.c.report_id <= newest)))


def still_queued(connection: Connection, hashes: Sequence[str]) -> list[str]:
    query = select(files.c.sha256).where(_IS_QUEUED)
    return [
        sha256
        for chunk in chunks(hashes)
        for sha256 in connection.scalars(query.where(files.c.sha256.in_(chunk)))
    ]


def recently_flagged(connection: Connection, limit: int) -> list[Item]:
    is_flagged = reports.c.severity.op(">", is_comparison=True)(literal_column("1"))  # as the index has it
    query = select(reports.c.id).where(is_flagged).order_by(reports.c.id.desc()).limit(limit)
    return list(items(connection, connection.scalars(query).all()).values())


def _queued(wanted: ColumnElement[Any], limit: Any) -> Select[Any]:
    return select(wanted).where(_IS_QUEUED).order_by(*_ORDER).limit(limit)


def _leaders(by: GroupBy) -> Statement:
    """A group's first reports, each beside the group's size."""
    in_group = files.c[by] == bindparam("key")
    count = select(func.count()).select_from(
        _queued(files.c.report_id, MOST_HASHES).where(in_group).subquery()
    )
    first = _queued(files.c.report_id, bindparam("shown", 0)).where(in_group)
    return Statement(lambda _: first.add_columns(count.scalar_subquery()))


_LEADERS = {by: _leaders(by) for by in get_args(GroupBy)}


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
