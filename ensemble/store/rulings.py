"""How lists and labels overrule the models, which report stands for a file, and how urgent it is."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from ensemble.history import MarkKind
from ensemble.report import Action, DecidedBy, Report, Verdict

NO_VERDICT = Report().severity


class Ruling(NamedTuple):
    kind: MarkKind
    reason: str


_EFFECTS: dict[MarkKind, tuple[Verdict, Action, DecidedBy, str]] = {
    "block": ("malicious", "quarantine", "block_list", "It is on the block list"),
    "malicious": ("malicious", "quarantine", "feedback", "It was labelled malicious"),
    "allow": ("benign", "allow", "allow_list", "It is on the allow list"),
    "benign": ("benign", "allow", "feedback", "It was labelled benign"),
}
_PRECEDENCE = list(_EFFECTS)


def last_word(rulings: Iterable[Ruling]) -> Ruling | None:
    return min(rulings, key=lambda ruling: _PRECEDENCE.index(ruling.kind), default=None)


def is_overruled(report: Report) -> bool:
    return report.decided_by in ("block_list", "allow_list", "feedback")


def overrule(report: Report, rulings: Mapping[str, Ruling]) -> Report:
    """The report with each file's ruling applied. The models' probability and votes stay as they were."""
    report = with_each_member(report, lambda member: overrule(member, rulings))
    if not (ruling := rulings.get(report.sha256 or "")):
        return report
    verdict, action, decided_by, sentence = _EFFECTS[ruling.kind]
    if verdict == "benign" and any(part.flagged and is_overruled(part) for part in report.walk()):
        return report.replace(
            reasons=[*report.reasons, f"{sentence}, which does not clear a blocked member."]
        )
    sentence += f": {ruling.reason.rstrip('.')}." if ruling.reason else "."
    reasons = [sentence, *report.reasons]
    family = None if verdict == "benign" else report.family
    return report.replace(
        verdict=verdict, action=action, decided_by=decided_by, reasons=reasons, family=family
    )


def with_each_member(report: Report, change: Callable[[Report], Report]) -> Report:
    members = [change(member) for member in report.members]
    is_same = all(new is old for new, old in zip(members, report.members, strict=True))
    return report if is_same else report.with_members(members)


def concern(report: Report) -> float:
    """Orders reports by verdict, then action, then probability."""
    action = ("allow", "review", "quarantine").index(report.action)
    return 10 * report.severity + 2 * action + (report.probability or 0)


class Incumbent(NamedTuple):
    """The report that stands for a file."""

    supplied: bool
    severity: int
    concern: float

    def yields_to(self, report: Report, supplied: bool) -> bool:
        """The newest stands, but neither a failure nor a caller's own evidence may hide a worse report."""
        if self.severity == NO_VERDICT and not supplied:
            return True
        is_hearsay = supplied and report.size is None and not report.flagged  # quiet evidence, with no file
        if report.verdict is None or is_hearsay:
            return False
        is_degraded = report.error is not None or any(vote.status == "failed" for vote in report.providers)
        return concern(report) >= self.concern or not (supplied or self.supplied or is_degraded)


def urgency(report: Report) -> float | None:
    """2 * severity + the mean of the probability and the LLMs' mean answer; None if it needs no review.

    An archive is reviewed through its members, unless one could not be taken out of it.
    """
    if report.action != "review" or (report.members and all(member.sha256 for member in report.members)):
        return None
    answers = [
        vote.probability for vote in report.providers if vote.analysis and vote.probability is not None
    ]
    probability = report.probability or 0.0
    return 2 * report.severity + (probability + (fmean(answers) if answers else probability)) / 2
