"""The entry service's side of a call to a runner in another process."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp

from ensemble.providers.engine import Answer, Engine, Row

T = TypeVar("T")

_stopping = threading.Event()


def watch_for_stop() -> None:
    """A supervisor stops its runners together with the entry service, which still has files to finish."""
    stop_server = signal.getsignal(signal.SIGTERM)
    if callable(stop_server) and threading.current_thread() is threading.main_thread():

        def stop(number: int, frame: Any) -> None:
            _stopping.set()
            stop_server(number, frame)

        signal.signal(signal.SIGTERM, stop)


async def with_one_retry(call: Callable[[], Awaitable[T]]) -> T:
    """A runner closes idle connections sooner than its caller does, which now and then resets a call."""
    try:
        return await call()
    except aiohttp.ClientConnectionError:
        return await call()


class RemoteEngine:
    """`stand_in` answers after SIGTERM, and while a rolling update gives the runner another bundle."""

    def __init__(self, runner: Any, timeout: float, stand_in: Engine) -> None:
        self._runner: Engine = runner.to_async
        self._timeout, self._stand_in = timeout, stand_in

    async def score(self, rows: list[Row]) -> list[Answer]:
        async with asyncio.timeout(self._timeout):
            answers = await with_one_retry(lambda: self._engine().score(rows))
        return await self._stand_in.score(rows) if answers[0].holds_other_bundle else answers

    async def attribute(self, row: Row) -> Answer:
        async with asyncio.timeout(self._timeout):
            answer = await with_one_retry(lambda: self._engine().attribute(row))
        return await self._stand_in.attribute(row) if answer.holds_other_bundle else answer

    def _engine(self) -> Engine:
        return self._stand_in if _stopping.is_set() else self._runner
