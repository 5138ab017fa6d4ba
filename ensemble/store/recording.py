"""Writing reports: all that one commit does for the scans that share it."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select, update

from ensemble.report import Report
from ensemble.store import marks, names, outbox, tallies
from ensemble.store.reading import stored_reports
from ensemble.store.rulings import Incumbent, concern, is_overruled, overrule, urgency
from ensemble.store.schema import chunks, files, reports
from ensemble.store.statements import Statement, among, upsert

_LAST_ID = Statement(lambda _: select(func.max(reports.c.id)))
_INSERT = Statement(lambda _: reports.insert())
_UPSERT_FILE = upsert(files)
_FILES = Statement(lambda dialect: select(files).where(among(dialect, files.c.sha256)))


@dataclass(slots=True)
class Entry:
    """A report on its way in. `body` is made beforehand, so that a bad report fails no other's commit."""

    sha256: str
    report: Report
    body: str
    key: str | None = None
    supplied: bool = False
    archive: str | None = None


def body_of(report: Report) -> str:
    """Members have reports of their own, so an archive keeps only their names and outcomes."""
    return (_outline(report) if report.members else report).model_dump_json()


def record(connection: Connection, entries: list[Entry], targets: Sequence[str] = ()) -> list[Report]:
    """Returns the reports with the lists and labels applied."""
    for entry in entries:
        if entry.report.members:
            _take_in_archive(connection, entry)
    now = time.time()
    first_id = (_LAST_ID.rows(connection, {})[0][0] or 0) + 1  # the write lock keeps it ours
    numbered = list(enumerate(entries, first_id))
    _INSERT.run(connection, [report_row(number, entry, now) for number, entry in numbered])
    rulings = marks.rulings_on(connection, (part.sha256 for entry in entries for part in entry.report.walk()))
    appoint(connection, [(number, entry, now) for number, entry in numbered], set(rulings))
    names.add(connection, [(entry.sha256, entry.report.path) for entry in entries])
    answers = [overrule(entry.report, rulings) for entry in entries]
    tallies.count(connection, answers)
    events = [outbox.Flag(answer, entry.archive) for answer, entry in zip(answers, entries, strict=True)]
    outbox.add(connection, [event for event in events if event.report.flagged], targets)
    return answers


def appoint(connection: Connection, arrivals: Sequence[tuple[int, Entry, float]], marked: set[str]) -> None:
    """Let each report, given with its id and time, stand for its file unless a stronger one does."""
    rows = _FILES.rows(connection, {"hashes": json.dumps([entry.sha256 for _, entry, _ in arrivals])})
    known = {row[0]: dict(zip(files.c.keys(), row, strict=True)) for row in rows}
    changed = {}
    for number, entry, created in arrivals:
        row = file_row(number, entry, created, entry.sha256 in marked)
        if old := known.get(entry.sha256):
            if not Incumbent(old["supplied"], old["severity"], old["concern"]).yields_to(
                entry.report, entry.supplied
            ):
                continue
            row |= {"first_seen": old["first_seen"], "archive": entry.archive or old["archive"]}
        known[entry.sha256] = changed[entry.sha256] = row
    _UPSERT_FILE.run(connection, list(changed.values()))


def report_row(number: int, entry: Entry, created: float) -> dict[str, Any]:
    return {
        "id": number,
        "sha256": entry.sha256,
        "key": entry.key,
        "created": created,
        "supplied": entry.supplied,
        "severity": entry.report.severity,
        "archive": entry.archive,
        "body": entry.body,
    }


def file_row(number: int, entry: Entry, created: float, is_marked: bool) -> dict[str, Any]:
    report = entry.report
    priority = urgency(report)
    return {
        "sha256": entry.sha256,
        "sha1": report.sha1,
        "md5": report.md5,
        "first_seen": created,
        "report_id": number,
        "supplied": entry.supplied,
        "severity": report.severity,
        "concern": concern(report),
        "urgency": priority,
        "queued": None if is_marked else priority,
        "import_hash": report.facts and report.facts.import_hash,
        "archive": entry.archive,
    }


def _take_in_archive(connection: Connection, entry: Entry) -> None:
    """Its members come with their rulings applied, and what is stored must be the models' word."""
    members = [part for part in entry.report.walk() if part is not entry.report]
    stored = stored_reports(connection, [part.sha256 for part in members if is_overruled(part)])

    def restored(part: Report) -> Report:
        if part.members:
            is_touched = any(map(is_overruled, part.walk()))
            return part.with_members(list(map(restored, part.members))) if is_touched else part
        if is_overruled(part) and part.sha256 in stored:
            return stored[part.sha256].replace(path=part.path, members=[])
        return part

    if (report := restored(entry.report)) is not entry.report:
        entry.report, entry.body = report, body_of(report)
    # A member that was recalled, not recorded, belongs to this archive's group all the same.
    outermost = entry.archive or entry.sha256
    for chunk in chunks([part.sha256 for part in members if part.sha256]):
        strays = update(files).where(files.c.sha256.in_(chunk), files.c.archive.is_distinct_from(outermost))
        connection.execute(strays.values(archive=outermost))


def _outline(archive: Report) -> Report:
    details: dict[str, object] = {"providers": [], "facts": None, "family": None, "reasons": []}
    members = [
        _outline(member) if member.members else member.replace(**details) if member.sha256 else member
        for member in archive.members
    ]
    return archive.replace(members=members)
