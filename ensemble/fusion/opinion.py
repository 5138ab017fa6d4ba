"""What one provider says about one sample."""

from dataclasses import dataclass

from ensemble.report import Analysis, OpinionStatus


@dataclass(frozen=True, slots=True)
class Opinion:
    """`failed` had evidence and gave no answer, which counts against the quorum; `abstained` had none.

    An anomaly provider's `probability` is its outlier score. An answer outside 0 to 1 becomes a failure.
    """

    provider: str
    status: OpinionStatus = "ok"
    probability: float | None = None
    latency_ms: float = 0.0
    detail: str | None = None
    analysis: Analysis | None = None

    def __post_init__(self) -> None:
        answer = self.probability
        if self.status != "ok":
            answer = None
        elif answer is None or not 0 <= answer <= 1:
            object.__setattr__(self, "status", "failed")
            object.__setattr__(self, "detail", f"It answered {answer}, which is not a probability.")
            answer = None
        object.__setattr__(self, "probability", None if answer is None else float(answer))
