"""What a run of `scan` adds up to: its summary and its exit code."""

import time
from collections import Counter

from ensemble.report import VERDICTS, Report, Verdict
from ensemble.text import counted


class Tally:
    def __init__(self, fail_on: Verdict) -> None:
        self.incomplete = False
        self._failed = False
        self._failing = VERDICTS[VERDICTS.index(fail_on) :]
        self._outcomes: Counter[str] = Counter()
        self._began = time.perf_counter()

    def add(self, report: Report, named: bool) -> None:
        """An unsupported file is no error if it merely lay in a folder, and was not `named`."""
        for part in report.walk():
            if not part.members:
                self._outcomes[part.verdict or part.status] += 1
            self._failed |= part.verdict in self._failing
            if part.verdict is None:
                self.incomplete |= part.status == "error" or named or part is not report
            elif part.error and part.error.code == "no_quorum":  # it may be worse than its verdict says
                self.incomplete = True

    @property
    def exit_code(self) -> int:
        return 1 if self._failed else 2 if self.incomplete else 0

    def summary(self) -> str:
        total = self._outcomes.total()
        outcomes = (*reversed(VERDICTS), "unsupported", "error")
        counts = ", ".join(f"{self._outcomes[name]:,} {name}" for name in outcomes if self._outcomes[name])
        seconds = time.perf_counter() - self._began
        return f"{counted(total, 'file')} in {seconds:.1f} s{': ' * bool(counts)}{counts}"
