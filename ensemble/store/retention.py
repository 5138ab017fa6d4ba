"""Deleting what is past its time, a little per transaction, so that scans wait for none of it."""

from sqlalchemy import Connection, delete, exists, select

from ensemble.report import Report
from ensemble.store.marks import rulings_on
from ensemble.store.recording import Entry, appoint
from ensemble.store.schema import answers, files, marks, names, reports

STEP = 500


def delete_reports(connection: Connection, before: float) -> int:
    """The report that stands for a labelled file stays: calibration needs it."""
    is_labelled = exists().where(
        files.c.sha256 == reports.c.sha256,
        files.c.report_id == reports.c.id,
        marks.c.sha256 == reports.c.sha256,
        marks.c.slot == "label",
    )
    query = select(reports.c.id, reports.c.sha256).where(reports.c.created < before, ~is_labelled)
    if not (old := connection.execute(query.order_by(reports.c.created).limit(STEP)).all()):
        return 0
    numbers, hashes = zip(*old, strict=True)
    connection.execute(delete(reports).where(reports.c.id.in_(numbers)))
    vacated = delete(files).where(files.c.sha256.in_(hashes), files.c.report_id.in_(numbers))
    vacant = connection.scalars(vacated.returning(files.c.sha256)).all()

    left = connection.execute(select(reports).where(reports.c.sha256.in_(vacant)).order_by(reports.c.id))
    arrivals = []
    for row in left.all():
        entry = Entry(row.sha256, Report.model_validate_json(row.body), "", None, row.supplied, row.archive)
        arrivals.append((row.id, entry, row.created))
    appoint(connection, arrivals, set(rulings_on(connection, vacant)))
    forgotten = set(vacant) - {entry.sha256 for _, entry, _ in arrivals}
    connection.execute(delete(names).where(names.c.sha256.in_(forgotten)))
    return len(old)


def delete_answers(connection: Connection, before: float) -> int:
    old = select(answers.c.key).where(answers.c.created < before).limit(STEP)
    return connection.execute(delete(answers).where(answers.c.key.in_(old))).rowcount
