"""The day's tokens, and the answers that were paid for."""

from datetime import UTC, date, datetime
from typing import Protocol

_MOST_KEPT = 4096


class Ledger(Protocol):
    async def spend(self, tokens: int, limit: int | None = None) -> bool:
        """Add to today's total, atomically, or return False if it would pass `limit`. Negative gives back."""

    async def recall_answer(self, key: str) -> str | None: ...

    async def keep_answer(self, key: str, answer: str) -> None: ...


def today() -> date:
    return datetime.now(UTC).date()


class MemoryLedger:
    """Stands in where there is no store, and lasts as long as the process."""

    def __init__(self) -> None:
        self.spent, self._day = 0, today()
        self._answers: dict[str, str] = {}

    async def spend(self, tokens: int, limit: int | None = None) -> bool:
        if self._day != today():
            self.spent, self._day = 0, today()
        if limit is not None and self.spent + tokens > limit:
            return False
        self.spent += tokens
        return True

    async def recall_answer(self, key: str) -> str | None:
        return self._answers.get(key)

    async def keep_answer(self, key: str, answer: str) -> None:
        self._answers[key] = answer
        if len(self._answers) > _MOST_KEPT:
            del self._answers[next(iter(self._answers))]


class Reservation:
    """Tokens are set aside before a call, so that calls under way together cannot overrun the budget."""

    def __init__(self, ledger: Ledger, limit: int) -> None:
        self._ledger, self._limit = ledger, limit
        self._held, self._day = 0, today()

    async def extend(self, tokens: int) -> bool:
        if granted := await self._ledger.spend(tokens, self._limit):
            self._held += tokens
        return granted

    async def settle(self, used: int) -> None:
        owed = used - self._held
        if owed > 0 or (owed and self._day == today()):  # yesterday's tokens are not given back to today
            await self._ledger.spend(owed)
