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
    return np.log(clipped / (1 - clipped))


def limit_logit(limit: float | None) -> float:
    """A threshold's log-odds, unclipped. Nothing reaches a threshold of 1, or a missing one."""
    return math.inf if limit is None or limit >= 1 else math.log(limit / (1 - limit))


def sigmoid(log_odds: Floats) -> Floats:
    """1 / (1 + exp(-z))"""
    return 1 / (1 + np.exp(np.minimum(-log_odds, 700.0)))


def entropy(probability: Floats) -> Floats:
    """H(p) = -p log2 p - (1 - p) log2 (1 - p)"""
    rest = np.abs(1 - probability)
    return -(probability * np.log2(probability + 1e-300) + rest * np.log2(rest + 1e-300))
