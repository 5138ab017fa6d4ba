"""Clients that put load on a service that we started, at little cost to the cores that they share with it."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import aiohttp
import orjson
import psutil

from tests.servers import KEY, Server


@dataclass
class Load:
    """Latencies in seconds by outcome: "ok" is a 200 to which every provider contributed."""

    seconds: float = 0.0
    latencies: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def outcomes(self) -> Counter[str]:
        return Counter({outcome: len(times) for outcome, times in self.latencies.items()})

    @property
    def failed(self) -> int:
        return self.outcomes.total() - self.outcomes["ok"]


def send(
    server: Server,
    bodies: Iterable[bytes],
    clients: int,
    path: str = "/v1/scan?cache=false",
    *,
    patient: bool = False,
) -> Load:
    """Each client sends the next body as soon as its last is answered. Nothing is retried.

    A `patient` client heeds Retry-After first, with some jitter, as Maljury's own does.
    """
    load, waiting = Load(), iter(bodies)

    async def client(session: aiohttp.ClientSession) -> None:
        for body in waiting:
            began, pause = time.perf_counter(), 0.0
            try:
                async with session.post(path, data=body) as response:
                    outcome = _outcome(response.status, await response.read())
                    pause = float(response.headers.get("Retry-After", 0))
            except aiohttp.ClientError as error:
                outcome = type(error).__name__
            load.latencies[outcome].append(time.perf_counter() - began)
            if patient and pause:
                await asyncio.sleep(pause * random.uniform(1, 1.5))

    async def together() -> None:
        headers, connector = {"Authorization": f"Bearer {KEY}"}, aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(server.url, headers=headers, connector=connector) as session:
            await asyncio.gather(*(client(session) for _ in range(clients)))

    began = time.perf_counter()
    asyncio.run(together())
    load.seconds = time.perf_counter() - began
    return load


def _outcome(status: int, body: bytes) -> str:
    if status != 200:
        return str(status)
    report = orjson.loads(body)
    return "ok" if report["verdict"] and all(v["status"] == "ok" for v in report["providers"]) else "degraded"


def mebibytes(server: Server) -> float:
    """Of all its processes, with shared pages counted once."""
    total = 0
    for process in server.processes():
        try:
            total += process.memory_full_info().pss
        except psutil.NoSuchProcess:
            continue
    return total / 2**20
