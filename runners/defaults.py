"""The BentoML settings that a runner needs in order to lose no request."""

from collections.abc import Callable
from typing import Any

import bentoml


def runner(name: str, timeout: float = 30) -> Callable[[type], Any]:
    decorator: Callable[[type], Any] = bentoml.service(
        name=name,
        traffic={"timeout": timeout},
        # By default a caller closes its connections every 100 calls, with other calls still in flight.
        runner_connection={"max_requests": 10**12, "max_age": 1e12},
        logging={"access": {"enabled": False}},
    )
    return decorator
