"""How providers move together over many files: measured at calibration, and again by the monitor."""

import numpy as np

from ensemble.fusion.jury import Usual
from ensemble.fusion.odds import Floats

HUBER_LIMIT = 1.345
MIN_PAIRS = 100


def huber_centre(log_odds: Floats) -> Floats:
    """Each row's m that minimises sum huber(z - m), by reweighting. NaN is left out."""
    known, values = ~np.isnan(log_odds), np.nan_to_num(log_odds)
    weights = known.astype(float)
    for _ in range(10):
        centre: Floats = (weights * values).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
        weights = known * HUBER_LIMIT / np.maximum(np.abs(values - centre[:, None]), HUBER_LIMIT)
    return centre


def correlations(log_odds: Floats) -> Floats:
    """Pearson's r of each pair of columns over the rows that have both; NaN where it means nothing."""
    known, values = (~np.isnan(log_odds)).astype(float), np.nan_to_num(log_odds)
    pairs = known.T @ known
    rows = np.maximum(pairs, 1)
    means = values.T @ known / rows
    variances = np.square(values).T @ known / rows - np.square(means)
    usable = (pairs >= MIN_PAIRS) & (variances > 1e-9) & (variances.T > 1e-9)
    scale = np.sqrt(np.where(usable, variances * variances.T, np.nan))
    pearson: Floats = (values.T @ values / rows - means * means.T) / scale
    return pearson


def behaviour(log_odds: Floats) -> list[Usual | None]:
    """Each column's spread, best correlation with another, and mean distance from the Huber centre."""
    known = ~np.isnan(log_odds)
    pearson = correlations(log_odds)
    np.fill_diagonal(pearson, np.nan)
    best = np.fmax.reduce(pearson, axis=1)
    distance = np.abs(log_odds - huber_centre(log_odds)[:, None])
    in_company = known & (known.sum(axis=1, keepdims=True) >= 3)
    return [
        Usual(
            spread=float(log_odds[rows, column].std()),
            correlation=None if np.isnan(best[column]) else float(best[column]),
            deviation=float(distance[company, column].mean()) if company.sum() >= MIN_PAIRS else None,
        )
        if rows.sum() >= MIN_PAIRS
        else None
        for column, (rows, company) in enumerate(zip(known.T, in_company.T, strict=True))
    ]
