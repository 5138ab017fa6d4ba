"""The cross-domain paper's recipe: the top features by LightGBM's importance, then LightGBM on those."""

import lightgbm
import numpy as np
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

SETTINGS = {"objective": "binary", "num_leaves": 31, "learning_rate": 0.05, "seed": 42}
SETTINGS |= {"num_threads": 1, "verbosity": -1, "force_col_wise": True}
SEEDS = (42, 43, 44, 45, 46)


def split(rows, labels, seed):
    """80/20, stratified."""
    return train_test_split(rows, test_size=0.2, stratify=labels[rows], random_state=seed)


def their_scores(values, labels, train, test, counts):
    """Scores of the test rows, for each number of features. Min-max scaling would change no tree.

    The paper stops early on the rows that it reports on, and so does this.
    """

    def fit(columns):
        learn, check = (lightgbm.Dataset(values[rows][:, columns], labels[rows]) for rows in (train, test))
        stop = lightgbm.early_stopping(50, verbose=False)
        return lightgbm.train(SETTINGS, learn, 200, valid_sets=[check], callbacks=[stop])

    width = values.shape[1]
    whole = fit(np.arange(width))
    ranked = np.argsort(-whole.feature_importance(), kind="stable")
    tops = [np.sort(ranked[:count]) for count in counts]
    return [
        (whole if len(top) == width else fit(top)).predict(values[test][:, top], num_threads=1)
        for top in tops
    ]


def macro_f1(labels, scores):
    return float(f1_score(labels, scores >= 0.5, average="macro"))
