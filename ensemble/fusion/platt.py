"""Platt scaling, and the bootstrap draws of a fitted panel."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ensemble.fusion.jury import Method
from ensemble.fusion.odds import Flags, Floats, sigmoid
from ensemble.fusion.pool import pooled

FLOOR = 0.05
MIN_SLOPE = 1e-3  # above 0, so that calibration never reverses or erases a ranking
DRAWS = 199  # the 5th from each end are then exactly the 2.5% and 97.5% points
_BLOCKS = 2000


@dataclass(frozen=True, slots=True)
class Cases:
    """Labelled rows that a set of providers all answered. `opinions` are `centred`, `mass` weighs rows."""

    opinions: Floats
    labels: Flags
    mass: Floats
    method: Method

    def take(self, rows: Flags) -> Self:
        return type(self)(self.opinions[rows], self.labels[rows], self.mass[rows], self.method)

    @property
    def targets(self) -> Floats:
        """Platt's: (n+ + 1) / (n+ + 2) and 1 / (n- + 2), which keep a slope finite when classes separate."""
        malicious = int(self.labels.sum())
        return np.where(
            self.labels, (malicious + 1) / (malicious + 2), 1 / (len(self.labels) - malicious + 2)
        )

    def pooled(self, weights: Floats) -> Floats:
        return pooled(self.opinions, weights, self.method)

    def sensitivity(self, weights: Floats) -> Floats:
        """The derivative of each row's pooled log-odds by each weight."""
        if self.method == "log_odds":
            return self.opinions
        mean = sigmoid(self.pooled(weights))[:, None]
        change = self.opinions
        if self.method == "confidence":
            confidence = np.abs(self.opinions) + 1e-12
            change = confidence * (self.opinions + 0.5 - mean) / (confidence @ weights)[:, None]
        return change / (mean * (1 - mean))


def log_loss(log_odds: Floats, targets: Floats, mass: Floats) -> float:
    """The weighted mean of ln(1 + exp(z)) - t z."""
    softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
    return float(mass @ (softplus - targets * log_odds) / mass.sum())


def fit_platt(scores: Floats, targets: Floats, mass: Floats) -> tuple[float, float]:
    """The slope and intercept with the least log loss of sigmoid(slope * score + intercept), by Newton."""
    design = np.stack([scores, np.ones(len(scores))])
    share = np.average(targets, weights=mass)
    base = float(np.log(share / (1 - share)))
    fit = np.array([0.0, base])
    loss = log_loss(fit @ design, targets, mass)
    for _ in range(100):
        fitted = sigmoid(fit @ design)
        curvature = (design * (mass * fitted * (1 - fitted))) @ design.T
        step = np.linalg.lstsq(curvature, design @ (mass * (fitted - targets)), rcond=1e-12)[0]
        while (lower := log_loss((fit - step) @ design, targets, mass)) > loss + 1e-14:
            step /= 2
        fit, gain, loss = fit - step, loss - lower, lower
        if gain < 1e-9:
            break
    if fit[0] < MIN_SLOPE or not np.ptp(scores):
        return MIN_SLOPE, base - MIN_SLOPE * float(np.average(scores, weights=mass))
    return float(fit[0]), float(fit[1])


def onto_simplex(weights: Floats) -> Floats:
    """The nearest weights that add up to 1 with each at least FLOOR, along the last axis."""
    count = weights.shape[-1]
    spare = weights - FLOOR
    running = np.cumsum(-np.sort(-spare), axis=-1) - (1 - FLOOR * count)
    cut = (running / np.arange(1, count + 1)).max(axis=-1, keepdims=True)
    lifted: Floats = np.maximum(spare - cut, 0) + FLOOR
    return lifted


def bootstrap_draws(cases: Cases, fit: Floats, rng: np.random.Generator) -> Floats:
    """Draws of `fit` (weights, slope, intercept): one Gauss-Newton step from it on each resample of the rows.

    A weight that rests on the floor stays there. Many rows are resampled in random blocks, at equal variance.
    """
    weights, slope, intercept = fit[:-2], fit[-2], fit[-1]
    scores = cases.pooled(weights)
    fitted = sigmoid(slope * scores + intercept)
    free = weights > FLOOR + 1e-4
    moves = np.eye(len(fit))
    moves[:-2, :-2] = np.diag(free) - np.outer(free, free) / free.sum()
    jacobian = np.column_stack([slope * cases.sensitivity(weights), scores, np.ones(len(scores))]) @ moves
    curvature = jacobian.T @ (jacobian * (cases.mass * fitted * (1 - fitted))[:, None])
    gradients = jacobian * (cases.mass * (fitted - cases.targets))[:, None]
    blocks = min(len(scores), _BLOCKS)
    starts = np.linspace(0, len(scores), blocks, endpoint=False).astype(int)
    gradients = np.add.reduceat(gradients[rng.permutation(len(scores))], starts)
    resamples = rng.multinomial(blocks, np.full(blocks, 1 / blocks), size=DRAWS) - 1
    draws: Floats = fit - resamples @ gradients @ np.linalg.pinv(curvature, rcond=1e-9, hermitian=True)
    draws[:, :-2] = onto_simplex(draws[:, :-2])
    draws[:, -2] = np.maximum(draws[:, -2], MIN_SLOPE)
    return draws
