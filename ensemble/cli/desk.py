"""Runs a command's work against the store, or with `--server` against a service."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from ensemble.history import Desk
from ensemble.settings import Settings

if TYPE_CHECKING:
    from ensemble.store import Store

T = TypeVar("T")
Opened = TypeVar("Opened", bound=Desk)


def at_desk(server: str | None, work: Callable[[Desk], Awaitable[T]]) -> T:
    if not server:
        return at_store(work)
    from ensemble.client import AsyncClient

    key = Settings.load().api_key
    return asyncio.run(_run(AsyncClient(server, key.get_secret_value() if key else None), work))


def at_store(work: Callable[["Store"], Awaitable[T]]) -> T:
    from ensemble.store import Store

    return asyncio.run(_run(Store(Settings.load()), work))


def shown(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


async def _run(desk: Opened, work: Callable[[Opened], Awaitable[T]]) -> T:
    try:
        return await work(desk)
    finally:
        await desk.close()
