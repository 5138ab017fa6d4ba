"""Probabilities, log-odds and entropy."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Integers = NDArray[np.intp]

CLIP = 1e-6


def logit(probability: Floats) -> Floats:
    """ln(p / (1 - p)), with p kept 1e-6 away from 0 and 1."""
    clipped = np.minimum(np.maximum(probability, CLIP), 1 - CLIP)
    odds: Floats = clipped / (1 - clipped)
    return np.log(odds)


def limit_logit(limit: float | None) -> float:
    """A threshold's log-odds, unclipped. Nothing reaches a threshold of 1, or a missing one."""
    return math.inf if limit is None or limit >= 1 else math.log(limit / (1 - limit))


def limit_at(log_odds: float) -> float:
    """The threshold with these log-odds, rounded up."""
    return min(math.nextafter(float(sigmoid(np.array(log_odds))), 2), 1.0)


def sigmoid(log_odds: Floats) -> Floats:
    """1 / (1 + exp(-z))"""
    odds_against: Floats = np.exp(np.minimum(-log_odds, 700.0))
    return 1 / (1 + odds_against)


def entropy(probability: Floats) -> Floats:
    """H(p) = -p log2 p - (1 - p) log2 (1 - p)"""
    rest = np.abs(1 - probability)
    bits: Floats = probability * np.log2(probability + 1e-300) + rest * np.log2(rest + 1e-300)
    return -bits
