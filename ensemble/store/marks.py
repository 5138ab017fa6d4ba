"""List entries and labels. Each change is a batch in the audit trail, and can be undone as one."""

import json
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, case, delete, exists, or_, select, update

from ensemble.errors import InputError
from ensemble.history import Change, Mark, MarkKind
from ensemble.report import Report
from ensemble.store import audit as trail
from ensemble.store.rulings import Ruling, last_word, overrule
from ensemble.store.schema import audit, chunks, files, marks
from ensemble.store.statements import Statement, among, upsert

_SIDES = {"block": "malicious", "allow": "benign"}
_UPSERT = upsert(marks)
_RULINGS = Statement(
    lambda dialect: select(marks.c.sha256, marks.c.kind, marks.c.reason).where(
        among(dialect, marks.c.sha256), in_force(bindparam("now"))
    )
)


def in_force(now: Any) -> ColumnElement[bool]:
    return or_(marks.c.expires.is_(None), marks.c.expires > now)


def rulings_on(connection: Connection, hashes: Iterable[str | None]) -> dict[str, Ruling]:
    found = defaultdict(list)
    values = {"hashes": json.dumps(list(filter(None, set(hashes)))), "now": time.time()}
    for sha256, kind, reason in _RULINGS.rows(connection, values):
        found[sha256].append(Ruling(kind, reason))
    return {sha256: ruling for sha256, rulings in found.items() if (ruling := last_word(rulings))}


def overruled(connection: Connection, reports: Sequence[Report]) -> list[Report]:
    rulings = rulings_on(connection, (part.sha256 for report in reports for part in report.walk()))
    return [overrule(report, rulings) for report in reports]


def action(slot: str, kind: MarkKind | None) -> str:
    """The audit trail's name for a change, such as block.add, label.benign or label.remove."""
    return f"{slot}.{'remove' if kind is None else kind if slot == 'label' else 'add'}"


def change(
    connection: Connection,
    slot: str,
    kind: MarkKind | None,
    hashes: Sequence[str],
    actor: str,
    reason: str,
    expires: float | None = None,
) -> Change:
    """Put `kind` into this slot of each file, or with None empty it."""
    batch = secrets.token_hex(8)
    before = _held(connection, slot, hashes)
    if kind:
        mark = {"slot": slot, "kind": kind, "reason": reason, "actor": actor, "created": time.time()}
        mark |= {"expires": expires, "batch": batch}
        _UPSERT.run(connection, [mark | {"sha256": sha256} for sha256 in hashes])
    else:
        hashes = list(before)
        _empty(connection, slot, hashes)
    previous = {sha256: json.dumps(before[sha256]) if sha256 in before else None for sha256 in hashes}
    trail.note(connection, actor, action(slot, kind), previous, reason, batch)
    _requeue(connection, hashes)
    rulings = rulings_on(connection, hashes).values() if kind else ()
    opposed = sum(_SIDES.get(ruling.kind, ruling.kind) != _SIDES.get(kind or "", kind) for ruling in rulings)
    return Change(batch=batch, count=len(hashes), overruled=opposed)


def undo(connection: Connection, batch: str, actor: str) -> Change:
    """Put back what a batch replaced, except where someone has changed it since."""
    events = connection.execute(select(audit).where(audit.c.batch == batch)).all()
    slot, _, verb = events[0].action.partition(".") if events else ("", "", "")
    if verb in ("", "undo", "expire"):
        raise InputError(f"There is no change {batch!r} to undo.", "not_found")
    held = _held(connection, slot, [event.subject for event in events])
    expected = None if verb == "remove" else batch
    events = [event for event in events if held.get(event.subject, {}).get("batch") == expected]
    hashes = [event.subject for event in events]
    _empty(connection, slot, hashes)
    _UPSERT.run(connection, [json.loads(event.previous) for event in events if event.previous])
    done = Change(batch=secrets.token_hex(8), count=len(hashes))
    trail.note(connection, actor, f"{slot}.undo", dict.fromkeys(hashes), f"Undoes {batch}", done.batch)
    _requeue(connection, hashes)
    return done


def has_expired(connection: Connection) -> bool:
    return (
        connection.scalar(select(marks.c.sha256).where(marks.c.expires <= time.time()).limit(1)) is not None
    )


def drop_expired(connection: Connection) -> None:
    """They lost their effect on verdicts when they expired; this returns their files to the queue."""
    query = select(marks.c.sha256, marks.c.slot).where(marks.c.expires <= time.time()).limit(5000)
    expired = connection.execute(query).all()
    for slot in {row.slot for row in expired}:
        hashes = [row.sha256 for row in expired if row.slot == slot]
        _empty(connection, slot, hashes)
        trail.note(connection, "maljury", f"{slot}.expire", dict.fromkeys(hashes))
        _requeue(connection, hashes)


def where(connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Mark]:
    query = select(marks).where(in_force(time.time()), *conditions).order_by(marks.c.sha256).limit(limit)
    return [Mark.model_validate(dict(row)) for row in connection.execute(query).mappings()]


def _held(connection: Connection, slot: str, hashes: Sequence[str]) -> dict[str, dict[str, Any]]:
    queries = (
        select(marks).where(marks.c.slot == slot, marks.c.sha256.in_(chunk)) for chunk in chunks(hashes)
    )
    return {row["sha256"]: dict(row) for query in queries for row in connection.execute(query).mappings()}


def _empty(connection: Connection, slot: str, hashes: Sequence[str]) -> None:
    for chunk in chunks(hashes):
        connection.execute(delete(marks).where(marks.c.slot == slot, marks.c.sha256.in_(chunk)))


def _requeue(connection: Connection, hashes: Sequence[str]) -> None:
    queued = case((exists().where(marks.c.sha256 == files.c.sha256), None), else_=files.c.urgency)
    for chunk in chunks(hashes):
        changed = update(files).where(files.c.sha256.in_(chunk), files.c.queued.is_distinct_from(queued))
        connection.execute(changed.values(queued=queued))
