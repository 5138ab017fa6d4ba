"""The entry service's side of a call to a runner in another process."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp

from ensemble.providers.engine import Answer, Engine, Row

T = TypeVar("T")


async def with_one_retry(call: Callable[[], Awaitable[T]]) -> T:
    """A runner closes idle connections sooner than its caller does, which now and then resets a call."""
    try:
        return await call()
    except aiohttp.ClientConnectionError:
        return await call()


class RemoteEngine:
    """Rows that arrive during a call travel together in the next, since a call costs more than a row.

    In a rolling update the runner may hold the bundle before or after ours. Then `stand_in` answers.
    """

    def __init__(self, runner: Any, timeout: float, stand_in: Engine) -> None:
        self._stand_in = stand_in
        self._runner: Engine = runner.to_async
        self._timeout = timeout
        self._waiting: list[tuple[Row, asyncio.Future[Answer]]] = []
        self._sender: asyncio.Task[None] | None = None

    async def score(self, rows: list[Row]) -> list[Answer]:
        answers: list[asyncio.Future[Answer]] = [asyncio.Future() for _ in rows]
        self._waiting += zip(rows, answers, strict=True)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_waiting())
        async with asyncio.timeout(self._timeout):
            return [await answer for answer in answers]

    async def attribute(self, row: Row) -> Answer:
        async with asyncio.timeout(self._timeout):
            answer = await with_one_retry(lambda: self._runner.attribute(row))
        return await self._stand_in.attribute(row) if answer.holds_other_bundle else answer

    async def _send_waiting(self) -> None:
        while batch := [(row, answer) for row, answer in self._waiting if not answer.done()]:
            self._waiting = []
            results = await self._call([row for row, _ in batch])
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)

    async def _call(self, rows: list[Row]) -> list[Answer]:
        try:
            async with asyncio.timeout(self._timeout):
                answers = await with_one_retry(lambda: self._runner.score(rows))
        except Exception as error:
            return [Answer(failure=f"Its runner did not answer ({type(error).__name__}).")] * len(rows)
        return await self._stand_in.score(rows) if answers[0].holds_other_bundle else answers
