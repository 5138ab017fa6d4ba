"""Simulated providers: noisy views of one hidden score, and tables of them."""

import numpy as np

from ensemble.fusion.fit import fit_jury
from ensemble.fusion.jury import Juror
from ensemble.fusion.odds import sigmoid

NAMES = ("sharp", "fair", "vague", "poor")


def simulate(rows=2000, seed=0, noise=(1.5, 2.0, 2.5, 6.0), share=0.5):
    rng = np.random.default_rng(seed)
    labels = rng.random(rows) < share
    hidden = np.where(labels, 2.5, -2.5) + rng.normal(0, 1, rows)
    return sigmoid(hidden[:, None] + rng.normal(0, noise, (rows, len(noise)))), labels


def jury_of(scores, labels, names=NAMES, **options):
    return fit_jury([Juror(name=name) for name in names], scores, labels, **options)


def save(path, scores, labels, names=NAMES):
    cells = np.where(np.isnan(scores), "", scores.astype(str))
    rows = (",".join([*row, str(int(label))]) for row, label in zip(cells, labels, strict=True))
    path.write_text("\n".join([",".join([*names, "label"]), *rows]) + "\n")
    return path
