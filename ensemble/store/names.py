"""The names under which each file was seen."""

import hashlib
import re
import time
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, bindparam

from ensemble.store.schema import names
from ensemble.store.statements import Statement, insert_into
from ensemble.text import printable

LONGEST_BASE = 100

_INSERT = Statement(
    lambda dialect: (
        insert_into(dialect, names)
        .values({column.name: bindparam(column.name) for column in names.c if not column.primary_key})
        .inline()
        .on_conflict_do_nothing()
    )
)


def digest(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="backslashreplace")).digest()[:8], signed=True)


def fold(name: str) -> str:
    """As it is searched: in one letter case, and with escapes, since PostgreSQL's text holds no NUL."""
    return printable(name).casefold()


def row(sha256: str, name: str, now: float) -> dict[str, Any]:
    base = fold(re.split(r"[/\\!]", name)[-1])[:LONGEST_BASE]
    searched = {"base": base, "folded": fold(name), "name": printable(name)}
    return {"sha256": sha256, "digest": digest(name), "created": now, **searched}


def add(connection: Connection, seen: Iterable[tuple[str, str | None]]) -> None:
    now = time.time()
    _INSERT.run(connection, [row(sha256, name, now) for sha256, name in seen if name])
