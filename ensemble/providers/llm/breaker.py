"""Stops calling a vendor that keeps failing, so that scans do not each wait for it."""

import time
from collections.abc import Callable

FAILURES = 5
REST, LONGEST_REST = 30.0, 900.0


class Breaker:
    """Opens after five failures in a row. After each rest one call may try, and its success closes it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures, self._until = 0, 0.0
        self.cause = ""

    @property
    def is_open(self) -> bool:
        return self._clock() < self._until

    def admit(self) -> bool:
        if self.is_open:
            return False
        if self._failures >= FAILURES:
            self._until = self._clock() + REST  # the others stay out during this trial
        return True

    def succeeded(self) -> None:
        if self._failures >= FAILURES:
            self._until = 0.0
        self._failures = 0

    def failed(self, cause: str, rest: float = 0.0) -> None:
        """`rest` is a pause that the vendor itself asked for."""
        self._failures += 1
        self.cause = cause
        rest = max(min(rest, LONGEST_REST), REST * (self._failures >= FAILURES))
        self._until = max(self._until, self._clock() + rest)
