"""What the labels say about the models."""

from collections.abc import Iterable

from sqlalchemy import Connection, select

from ensemble.history import Label
from ensemble.report import Report
from ensemble.store.schema import files, marks, reports

SMOOTHING = 0.1
RECENT_LABELS = 200
"""Older ones weigh less than a billionth."""


def labelled(connection: Connection, newest: int | None = None) -> list[tuple[Report, Label]]:
    """The models' report on each labelled file that they voted on, oldest label first."""
    query = (
        select(reports.c.body, marks.c.kind)
        .join_from(marks, files, files.c.sha256 == marks.c.sha256)
        .join(reports, reports.c.id == files.c.report_id)
        .where(marks.c.slot == "label")
        .order_by(marks.c.created.desc(), marks.c.sha256)
        .limit(newest)
    )
    pairs = [(Report.model_validate_json(body), label) for body, label in connection.execute(query)]
    return [(report, label) for report, label in reversed(pairs) if report.providers]


def accuracy(pairs: Iterable[tuple[Report, Label]]) -> dict[str, float]:
    """Per provider, from 1: a <- 0.9 a + 0.1 [its probability was on the label's side of 1/2]."""
    averages: dict[str, float] = {}
    for report, label in pairs:
        for vote in report.providers:
            if vote.status == "ok" and vote.probability is not None:
                was_right = (vote.probability >= 0.5) == (label == "malicious")
                averages[vote.name] = (1 - SMOOTHING) * averages.get(vote.name, 1.0) + SMOOTHING * was_right
    return averages
