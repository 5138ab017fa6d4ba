"""The settings that each of our BentoML services needs, to lose no request and no time."""

import gc
from collections.abc import Callable
from typing import Any

import bentoml

# BentoML makes a span for every chunk of every request, whether or not anything collects them.
QUIET: dict[str, Any] = {"logging": {"access": {"enabled": False}}, "tracing": {"excluded_urls": ".*"}}


def runner(name: str, timeout: float = 30) -> Callable[[type], Any]:
    decorator: Callable[[type], Any] = bentoml.service(
        name=name,
        traffic={"timeout": timeout},
        # By default a caller closes its connections every 100 calls, with other calls still in flight.
        runner_connection={"max_requests": 10**12, "max_age": 1e12},
        **QUIET,
    )
    return decorator


def calm_the_collector() -> None:
    """Call after start-up. Its objects last, and walking them all again would stall every request."""
    gc.freeze()
    gc.set_threshold(10_000)
