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
    """In a rolling update the runner may hold the bundle before or after ours. Then `stand_in` answers."""

    def __init__(self, runner: Any, timeout: float, stand_in: Engine) -> None:
        self._runner: Engine = runner.to_async
        self._timeout, self._stand_in = timeout, stand_in

    async def score(self, rows: list[Row]) -> list[Answer]:
        async with asyncio.timeout(self._timeout):
            answers = await with_one_retry(lambda: self._runner.score(rows))
        return await self._stand_in.score(rows) if answers[0].holds_other_bundle else answers

    async def attribute(self, row: Row) -> Answer:
        async with asyncio.timeout(self._timeout):
            answer = await with_one_retry(lambda: self._runner.attribute(row))
        return await self._stand_in.attribute(row) if answer.holds_other_bundle else answer
