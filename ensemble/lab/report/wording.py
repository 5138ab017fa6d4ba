"""Figures in plain words: the five sentences that open the report, and the release gate."""

from collections.abc import Callable

from ensemble.lab.report.assessment import Assessment
from ensemble.lab.report.comparison import Gate
from ensemble.lab.report.intervals import Estimate
from ensemble.lab.report.significance import Contrast

Format = Callable[[float], str]


def percent(share: float) -> str:
    """With enough decimals that neither a rare error nor its absence is rounded away."""
    edge = min(abs(share), abs(1 - share))
    return (
        f"{share:,.{0 if not edge or abs(share) > 1 else 1 if edge >= 0.01 else 2 if edge >= 1e-4 else 4}%}"
    )


def amount(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 10 else f"{number:.2g}"


def chance(share: float) -> str:
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def ranged(estimate: Estimate, shown: Format = percent) -> str:
    return f"{shown(estimate.value)} ({shown(estimate.low)} to {shown(estimate.high)})"


def summary(found: Assessment) -> list[str]:
    return [sentence(found) for sentence in (_errors, _workload, _rivals, _lasting, _money)]


def gate_sentence(gate: Gate) -> str:
    def figures(finding: str) -> str:
        names = [name for name, it in gate.contrasts.items() if it.finding == finding]
        return " and ".join(names).replace(" and ", ", ", max(len(names) - 2, 0))

    points = f"{gate.tolerance * 100:g}-point"
    if gate.result == "regression":
        return f"It is a regression from {gate.against}: significantly worse in {figures('worse')}."
    if gate.result == "pass":
        gains = f", and it is better in {figures('better')}" if figures("better") else ""
        return f"It passes against {gate.against}: a {points} loss is ruled out in every figure{gains}."
    return (
        f"The sample is too small to tell whether it is as good as {gate.against}: a {points} loss in "
        f"{figures('too small to tell') or 'ROC AUC'} cannot be ruled out without more labelled files."
    )


def describe_gate(gate: Gate) -> str:
    def line(name: str, it: Contrast) -> str:
        gain = ranged(it.gain, "{:+.4f}".format)
        return f"{name:20} {it.theirs:.4f} -> {it.ours:.4f}  {gain}  p {p_value(it.p):7}  {it.finding}"

    return "\n".join([*(line(*item) for item in gate.contrasts.items()), gate_sentence(gate)])


def _errors(found: Assessment) -> str:
    flagged, undecided = found.detection.flagged, found.detection.no_verdict
    if not (flagged.detection and flagged.false_positives):
        return f"The bundle gave no verdict on {undecided:,} files, which leaves too few to judge it by."
    rest = f", not counting {undecided:,} with no verdict" if undecided else ""
    kinds = [
        f"{kind}: {percent(it.detection.value)} and {percent(it.false_positives.value)}"
        for kind, it in found.detection.flagged_by_kind.items()
        if it.detection and it.false_positives
    ]
    apart = f" ({'; '.join(kinds)})" if len(kinds) > 1 else ""
    return (
        f"The bundle flags {ranged(flagged.detection)} of the malware, "
        f"and {ranged(flagged.false_positives)} of the clean files by mistake{apart}{rest}."
    )


def _workload(found: Assessment) -> str:
    flagged = found.detection.flagged
    if found.workload and (day := flagged.day):
        return (
            f"At your {amount(found.workload.files_per_day)} files a day, expect {amount(day.alerts)} "
            f"alerts, {amount(day.false_alarms.value)} of them false, while {amount(day.missed)} malicious "
            "files get through."
        )
    if not flagged.false_positives:
        return "The number of false alarms is unknown."
    return (
        f"That is {ranged(flagged.false_positives.times(10_000), amount)} false alarms in 10,000 clean files."
    )


def _rivals(found: Assessment) -> str:
    if found.against:
        return gate_sentence(found.against)
    rivals = [rival for rival in found.comparison if found.jury or rival.baseline]
    if not rivals:
        return "No second detector scored enough of these files to compare it with."
    best = rivals[0]
    rival = f"{best.name}, the strongest {'baseline' if best.baseline else 'single provider'}"
    if best.roc_auc.finding == "too small to tell":
        return f"The sample is too small to tell whether it separates malware as well as {rival}."
    figures = f"ROC AUC {best.roc_auc.ours:.4f} against {best.roc_auc.theirs:.4f}"
    return f"It tells malware from clean files {best.roc_auc.finding} than {rival} ({figures})."


def _lasting(found: Assessment) -> str:
    ageing = "How it ages was not measured"
    evasion = (
        "it missed the evasive malware even before the changes" if found.evasion else "evasion was not tested"
    )
    if found.time:
        earlier, later = (half.flagged.detection for half in found.time.halves)
        if earlier and later:
            ageing = f"It flags {ranged(earlier)} of the older malware and {ranged(later)} of the newer"
    if found.evasion and (lost := found.evasion.verdict.share):
        evasion = f"evasive changes cost it {percent(lost.value)} of its detections"
        if (target := found.evasion.target) and (theirs := found.evasion.providers[target].share):
            evasion += f", where {target} alone lost {percent(theirs.value)}"
    return f"{ageing}; {evasion}."


def _money(found: Assessment) -> str:
    if not found.economics:
        return "Whether it pays for itself is unknown without your own costs."
    expected = found.economics.expected
    return (
        f"On your own costs, the yearly return is {ranged(expected.roi, '{:+,.0%}'.format)}, "
        f"and the chance that it pays for itself is {chance(expected.chance_positive)}."
    )
