"""Finding files by hash or name."""

import re
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, func, select

from ensemble.store.names import LONGEST_BASE, fold
from ensemble.store.reading import BY_LENGTH
from ensemble.store.review import Item, items
from ensemble.store.schema import files, names

RECENT_NAMES = 100_000
"""No index finds text in the middle of a name, so unless asked only this many of the newest are read."""


def search(connection: Connection, text: str, limit: int, thorough: bool) -> list[Item]:
    """An item found by name has that name as its report's `path`."""
    found: dict[int, str | None] = {}
    for query in _queries(connection, fold(text.strip()), thorough):
        if len(found) < limit:
            for report_id, *name in connection.execute(query.limit(10 * limit)):  # a file has many names
                found.setdefault(report_id, name[0] if name else None)
    return [
        item.model_copy(update={"report": item.report.replace(path=found[number] or item.report.path)})
        for number, item in items(connection, list(found)[:limit]).items()
    ]


def _queries(connection: Connection, text: str, thorough: bool) -> Iterator[Select[*tuple[Any, ...]]]:
    if not text:
        return
    if re.fullmatch("[0-9a-f]{6,64}", text):
        for column in (*reversed(BY_LENGTH.values()), files.c.import_hash, files.c.archive):
            yield select(files.c.report_id).where(_starts_with(column, text)).order_by(column)
    report_id = select(files.c.report_id).where(files.c.sha256 == names.c.sha256).scalar_subquery()
    named = select(report_id, names.c.name)
    has_text = names.c.folded.contains(text, autoescape=True)
    yield named.where(_starts_with(names.c.base, text[:LONGEST_BASE]), has_text).order_by(names.c.base)
    oldest = 0 if thorough else (connection.scalar(select(func.max(names.c.id))) or 0) - RECENT_NAMES
    yield named.where(names.c.id > oldest, has_text).order_by(names.c.id.desc())


def _starts_with(column: ColumnElement[str], prefix: str) -> ColumnElement[bool]:
    return and_(column >= prefix, column < prefix + "\U0010ffff")
