"""Reading what is known about one file."""

from collections.abc import Iterable

from sqlalchemy import Connection, and_, bindparam, exists, select

from ensemble.errors import InputError
from ensemble.history import HASH_NAMES, UNKNOWN_FILE, History, Scan
from ensemble.report import Report
from ensemble.store import audit
from ensemble.store import marks as marking
from ensemble.store.rulings import concern, with_each_member
from ensemble.store.schema import chunks, files, marks, names, reports
from ensemble.store.statements import Statement

HISTORY_LENGTH = 100
BY_LENGTH = {32: files.c.md5, 40: files.c.sha1, 64: files.c.sha256}

_is_named = exists().where(names.c.sha256 == bindparam("sha256"), names.c.digest == bindparam("digest"))
_newest = (
    select(reports.c.body)
    .where(reports.c.sha256 == bindparam("sha256"), reports.c.key == bindparam("key"))
    .order_by(reports.c.id.desc())
    .limit(1)
    .subquery()
)
RECALL = Statement(
    lambda _: select(_newest.c.body, _is_named, marks.c.kind, marks.c.reason).outerjoin_from(
        _newest, marks, and_(marks.c.sha256 == bindparam("sha256"), marking.in_force(bindparam("now")))
    )
)
"""The report under a key, whether this name is known, and a row per mark, in one trip."""


def stored_reports(connection: Connection, hashes: Iterable[str | None]) -> dict[str, Report]:
    """The models' report that stands for each of these files."""
    query = select(files.c.sha256, reports.c.body).join(reports, reports.c.id == files.c.report_id)
    return {
        sha256: Report.model_validate_json(body)
        for chunk in chunks(list(filter(None, set(hashes))))
        for sha256, body in connection.execute(query.where(files.c.sha256.in_(chunk)))
    }


def files_with(connection: Connection, file_hash: str) -> list[str]:
    """Their SHA-256s. Files can be made to share an MD5 or a SHA-1."""
    query = select(files.c.sha256).where(BY_LENGTH[len(file_hash)] == file_hash).limit(HISTORY_LENGTH)
    return list(connection.scalars(query))


def the_file_with(connection: Connection, file_hash: str) -> str:
    match files_with(connection, file_hash):
        case [sha256]:
            return sha256
        case []:
            raise InputError(f"No file with the hash {file_hash} has been scanned.", UNKNOWN_FILE)
    kind = HASH_NAMES[len(file_hash)]
    raise InputError(f"Several files have the {kind} {file_hash}. Give the SHA-256.", "ambiguous")


def lookup(connection: Connection, file_hash: str) -> Report | None:
    """Of files that share a hash, the worst. A listed file has a verdict even if it was never scanned."""
    hashes = [file_hash] if len(file_hash) == 64 else files_with(connection, file_hash)
    found = [_filled(connection, report) for report in stored_reports(connection, hashes).values()]
    if found:
        return max(marking.overruled(connection, found), key=concern)
    unseen = [Report(sha256=sha256).failed("not_scanned", "No scan of it is stored.") for sha256 in hashes]
    return next((report for report in marking.overruled(connection, unseen) if report.verdict), None)


def history(connection: Connection, file_hash: str) -> History | None:
    if not (report := lookup(connection, file_hash)):
        return None
    sha256 = report.sha256
    scans = select(reports).where(reports.c.sha256 == sha256).order_by(reports.c.id.desc())
    called = select(names.c.name).where(names.c.sha256 == sha256).order_by(names.c.created.desc())
    return History(
        report=report,
        first_seen=connection.scalar(select(files.c.first_seen).where(files.c.sha256 == sha256)),
        names=list(connection.scalars(called.limit(HISTORY_LENGTH))),
        marks=marking.where(connection, marks.c.sha256 == sha256),
        scans=[
            Scan(
                time=row.created,
                supplied=row.supplied,
                archive=row.archive,
                report=Report.model_validate_json(row.body).replace(members=[]),
            )
            for row in connection.execute(scans.limit(HISTORY_LENGTH))
        ],
        events=audit.events(connection, sha256, None, HISTORY_LENGTH),
    )


def _filled(connection: Connection, archive: Report) -> Report:
    """An archive's outline, with each member's own report where that is still stored."""
    stored = stored_reports(connection, (part.sha256 for part in archive.walk() if part is not archive))

    def fill(member: Report) -> Report:
        if member.members:
            return with_each_member(member, fill)
        whole = stored.get(member.sha256 or "")
        return whole.replace(path=member.path) if whole and not whole.members else member

    return with_each_member(archive, fill)
