"""Totals per UTC day: reports by outcome, what the LLMs used, and their budget."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, select

from ensemble.report import Report, Result
from ensemble.store.schema import tallies
from ensemble.store.statements import Statement, insert_into


class Day(Result):
    """Reports made that day, by the verdict given then. A file answered from the store makes none."""

    day: date
    benign: int = 0
    suspicious: int = 0
    malicious: int = 0
    unsupported: int = 0
    error: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    budget_spent: int = 0


def _adding(dialect: str) -> Any:
    insert = insert_into(dialect, tallies)
    total = {"amount": tallies.c.amount + insert.excluded.amount}
    return insert.on_conflict_do_update(index_elements=list(tallies.primary_key), set_=total)


_ADD = Statement(_adding)


def count(connection: Connection, reports: Iterable[Report]) -> None:
    amounts: dict[str, float] = defaultdict(float)
    for report in reports:
        amounts[report.verdict or report.status] += 1
        for analysis in filter(None, (vote.analysis for vote in report.providers)):
            amounts["input_tokens"] += analysis.input_tokens
            amounts["output_tokens"] += analysis.output_tokens
            amounts["cost"] += analysis.cost or 0
    _add(connection, _today(), amounts)


def spend(connection: Connection, tokens: int, limit: int | None) -> bool:
    day = _today()
    query = select(tallies.c.amount).where(tallies.c.day == day, tallies.c.name == "budget_spent")
    spent = connection.scalar(query) or 0
    if tokens > 0 and limit is not None and spent + tokens > limit:
        return False
    _add(connection, day, {"budget_spent": max(tokens, -spent)})  # what yesterday reserved is not today's
    return True


def trends(connection: Connection, days: int) -> list[Day]:
    today = datetime.now(UTC).date()
    totals: dict[str, dict[str, Any]] = {str(today - timedelta(ago)): {} for ago in reversed(range(days))}
    query = select(tallies).where(tallies.c.day.in_(totals))
    for day, name, amount in connection.execute(query):
        totals[day][name] = amount
    return [Day.model_validate({"day": day, **amounts}) for day, amounts in totals.items()]


def _today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def _add(connection: Connection, day: str, amounts: Mapping[str, float]) -> None:
    _ADD.run(connection, [{"day": day, "name": name, "amount": amount} for name, amount in amounts.items()])
