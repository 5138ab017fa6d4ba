"""Weights on the simplex: the least loss, cost and latency, within limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
from scipy import optimize

from ensemble.errors import InputError
from ensemble.fusion.odds import Floats, sigmoid
from ensemble.fusion.platt import FLOOR, MIN_SLOPE, Cases, fit_platt, log_loss, onto_simplex

Profile = Literal["security", "cost", "speed"]
Search = Literal["gradient", "grid"]

# The shares of error, cost and latency in Jackson's equation 39.
PROFILES: dict[Profile, tuple[float, float, float]] = {
    "security": (0.60, 0.25, 0.15),
    "cost": (0.40, 0.45, 0.15),
    "speed": (0.45, 0.20, 0.35),
}
MAX_GRID_PROVIDERS = 6


@dataclass(frozen=True, slots=True)
class Objective:
    """What the weights minimise. `miss_cost` is a missed detection's cost, in false alarms.

    `costs` (per query) and `latencies` (ms) are by provider, and 0 where not given. Their weighted means are
    penalised under a `profile`, each relative to its value at equal weights, and held to the two limits.
    """

    miss_cost: float = 1.0
    profile: Profile | None = None
    costs: Mapping[str, float] = field(default_factory=dict)
    latencies: Mapping[str, float] = field(default_factory=dict)
    max_cost: float | None = None
    max_latency: float | None = None
    search: Search = "gradient"

    def prices(self, names: Sequence[str]) -> Floats:
        return np.array([[table.get(name, 0.0) for name in names] for table in (self.costs, self.latencies)])

    def penalty(self, names: Sequence[str]) -> Floats:
        """What each unit of weight adds to the loss, with the loss counted as 1 at equal weights."""
        if not self.profile:
            return np.zeros(len(names))
        error, *others = PROFILES[self.profile]
        prices = self.prices(names)
        relative: Floats = prices / np.maximum(prices.mean(axis=1, keepdims=True), 1e-300)
        return np.asarray(np.array(others) @ relative / error)

    def limits(self, names: Sequence[str]) -> Floats:
        """Rows r such that r @ weights <= 0 keeps to the limits. Those that cannot be kept raise an error."""
        rows, wanted = [], []
        named = zip(("cost", "latency"), (self.max_cost, self.max_latency), self.prices(names), strict=True)
        for what, limit, price in named:
            if limit is None:
                continue
            least = FLOOR * price.sum() + (1 - FLOOR * len(names)) * price.min()
            if least > limit * (1 + 1e-9):
                raise InputError(
                    f"The {what} limit of {limit:g} cannot be met: with every weight at least {FLOOR}, "
                    f"the lowest {what} is {least:g}. Raise the limit, or leave out {names[price.argmax()]}."
                )
            rows.append((price - limit) / (price.max() or 1))
            wanted.append(f"the {what} limit of {limit:g}")
        if len(rows) == 2:
            ones = np.ones((1, len(names)))
            if not optimize.linprog(ones[0], rows, [0, 0], ones, [1], bounds=(FLOOR, 1)).success:
                raise InputError(f"No weights meet both {' and '.join(wanted)}. Raise one of them.")
        return np.array(rows).reshape(-1, len(names))


def fit_weights(
    cases: Cases, names: Sequence[str], objective: Objective, start: Floats | None = None
) -> Floats:
    """The best weights for `names`. A set that cannot keep the limits, with others absent, goes without."""
    if len(names) == 1:
        return np.ones(1)
    try:
        limits = objective.limits(names)
    except InputError:
        limits = np.empty((0, len(names)))
    mass = cases.mass * np.where(cases.labels, objective.miss_cost, 1.0)
    if objective.search == "grid":
        return _grid_search(cases, mass, objective.penalty(names), limits)
    return _descend(cases, mass / mass.sum(), objective.penalty(names), limits, start)


def _descend(cases: Cases, mass: Floats, penalty: Floats, limits: Floats, start: Floats | None) -> Floats:
    """Weights and Platt scaling together, by SLSQP: weights that suit raw scores calibrate badly.

    The term |slope * w|^2 / 2n keeps a provider whose score barely varies from taking a large weight for
    free, and the quorum with it.
    """
    count, targets = len(penalty), cases.targets
    equal = np.full(count, 1 / count)
    weights = equal if start is None else start
    first = np.append(weights, fit_platt(cases.pooled(weights), targets, mass))
    unit = 1.0
    if penalty.any():
        slope, intercept = fit_platt(cases.pooled(equal), targets, mass)
        unit = log_loss(slope * cases.pooled(equal) + intercept, targets, mass)

    def loss_and_gradient(fit: Floats) -> tuple[float, Floats]:
        weights, slope = fit[:-2], fit[-2]
        scores = cases.pooled(weights)
        log_odds = slope * scores + fit[-1]
        errors = mass * (sigmoid(log_odds) - targets)
        by_weight = slope * (errors @ cases.sensitivity(weights)) + unit * penalty
        loss = log_loss(log_odds, targets, mass) + unit * float(penalty @ weights)
        size, ridge = float(weights @ weights), slope / len(mass)
        gradient = np.append(
            by_weight + ridge * slope * weights, [errors @ scores + ridge * size, errors.sum()]
        )
        return loss + ridge * slope * size / 2, gradient

    constraints = [optimize.LinearConstraint(np.append(np.ones(count), [0, 0]), 1, 1)]
    constraints += [optimize.LinearConstraint(np.append(row, [0, 0]), ub=0) for row in limits]
    best = optimize.minimize(
        loss_and_gradient,
        first,
        jac=True,
        method="SLSQP",
        bounds=[(FLOOR, 1)] * count + [(MIN_SLOPE, None), (None, None)],
        constraints=constraints,
        options={"ftol": 1e-10, "maxiter": 300},
    )
    return onto_simplex(best.x[:-2])


def _grid_search(cases: Cases, mass: Floats, penalty: Floats, limits: Floats) -> Floats:
    """The best macro F1 of the uncalibrated pool at 1/2, over steps of 0.1 lifted to the floor."""
    count = len(penalty)
    if count > MAX_GRID_PROVIDERS:
        raise InputError(f"The grid search takes at most {MAX_GRID_PROVIDERS} providers, not {count}.")
    tenths = [
        np.bincount(picks, minlength=count) for picks in combinations_with_replacement(range(count), 10)
    ]
    grid = onto_simplex(np.array(tenths) / 10)
    grid = grid[(grid @ limits.T <= 1e-9).all(axis=1)]
    if not len(grid):
        raise InputError("No weights on the grid meet the cost and latency limits. Raise one of them.")
    grid = grid[np.argsort(np.square(grid).sum(axis=1), kind="stable")]  # a tie goes to the most even
    by_class = np.stack([mass * ~cases.labels, mass * cases.labels])
    clean, malicious = by_class.sum(axis=1)

    def macro_error(points: Floats) -> Floats:
        false_alarms, caught = by_class @ (cases.pooled(points.T) >= 0)
        wrong = false_alarms + malicious - caught
        error: Floats = wrong / (2 * caught + wrong) + wrong / (2 * (clean - false_alarms) + wrong)
        return error / 2

    errors = np.concatenate([macro_error(grid[at : at + 32]) for at in range(0, len(grid), 32)])
    unit = macro_error(np.full((1, count), 1 / count))
    best: Floats = grid[np.argmin(errors + unit * (grid @ penalty))]
    return best
