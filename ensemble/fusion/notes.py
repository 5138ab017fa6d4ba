"""Plain sentences for a decision that the pool did not make by itself."""

import numpy as np

from ensemble.fusion.odds import sigmoid
from ensemble.fusion.policy import BENIGN, Rule, Ruling, Sitting


def notes_on(sitting: Sitting, ruling: Ruling) -> tuple[str, ...]:
    """For the ruling's first row."""
    notes = [] if ruling.rule.item(0) == Rule.POOL else [_on_rule(sitting, ruling)]
    if not sitting.quorum and sitting.missing:
        notes.append(f"There is no quorum: no usable answer came from {', '.join(sitting.missing)}.")
    elif not sitting.quorum:
        notes.append("There is no quorum: too few models gave an answer.")
    elif not sitting.core:
        notes.append("No fitted model had evidence about it, so it needs a review whatever its score.")
    elif not sitting.saw_the_file:
        notes.append("No fitted model examined the file itself, so it needs a review whatever its score.")
    return tuple(notes)


def _on_rule(sitting: Sitting, ruling: Ruling) -> str:
    rule = Rule(ruling.rule[0])
    trusted = sigmoid(ruling.trusted)[0]
    if rule == Rule.FLOOR:
        return f"The fitted models alone give it {trusted:.3f}, and the others cannot lower their verdict."
    if rule == Rule.CEILING and ruling.level[0] == BENIGN:
        return "No provider's score reaches the threshold that was set for it."
    if rule == Rule.CEILING:
        return "Only with providers that are not fitted does it score as malicious, so it stays suspicious."
    if rule == Rule.CLEARED:
        return "The local models found it suspicious, and the fitted LLMs all agreed to clear it."
    if rule == Rule.UNCLEARED:
        return "The file alone gets this verdict, and a quiet sandbox run or memory dump cannot lower it."
    if rule == Rule.UNSWAYED:
        return "The local models give it this verdict, and LLMs cannot lower it."
    if rule == Rule.DEMOTION:
        return "It is flagged when the providers that the monitor has demoted count in full."
    excess = ruling.excess[0]
    column = int(np.where(sitting.overrides == rule, excess, -np.inf).argmax())
    name, score = sitting.columns[column], sigmoid(ruling.alone[0])[column]
    if rule == Rule.ANOMALY:
        return f"It is unlike the clean files that {name} was fitted on (outlier score {score:.3f})."
    if rule == Rule.DISAGREEMENT:
        return f"The providers disagree strongly: {name}, calibrated on its own, gives it {score:.3f}."
    return f"The provider {name} gives it {score:.3f}, which reaches that provider's own threshold."
