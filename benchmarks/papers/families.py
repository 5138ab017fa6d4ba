"""BIG 2015: naming the family, and noticing one that was never seen."""

import numpy as np
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import f_classif, mutual_info_classif

from benchmarks.papers.recipe import split
from ensemble.lab.datasets import load_dataset
from ensemble.lab.engines import Growth
from ensemble.lab.families import FEATURES, grow_families
from ensemble.lab.family_figures import evaluate_families
from ensemble.providers.family import averaged
from ensemble.settings import Settings


def their_probabilities(values, classes, train, test):
    """The talk gives no settings, so these are the libraries' own. Features go by their two ranks' sum."""
    merits = (
        mutual_info_classif(values[train], classes[train], random_state=0),
        f_classif(values[train], classes[train])[0],
    )
    values = values[:, np.argsort(sum(np.argsort(np.argsort(-merit)) for merit in merits))[:50]]
    models = RandomForestClassifier(random_state=0), xgboost.XGBClassifier(n_jobs=1, random_state=0)
    return [model.fit(values[train], classes[train]).predict_proba(values[test]) for model in models]


def families(data):
    dataset = load_dataset(data / "family/big2015-bytes.csv", Settings(), family="Class")
    matrix, rows = dataset.views["table"], dataset.distinct()
    names, classes = np.unique(dataset.families, return_inverse=True)
    train, test = split(rows, classes, 42)
    model = grow_families(dataset, "table", train, Growth(), FEATURES)
    theirs = their_probabilities(matrix.values, classes, train, test)
    ours = [model.scores(engine, matrix, test) for engine in ("forest", "xgboost")]

    def accuracy(*probabilities):
        return (float((each.argmax(axis=1) == classes[test]).mean()) for each in probabilities)

    yield (
        f"BIG 2015, {len(rows):,} rows, 80/20: Random Forest, accuracy",
        "0.7854",
        *accuracy(theirs[0], ours[0]),
    )
    yield "XGBoost", "0.7291", *accuracy(theirs[1], ours[1])
    yield "Both averaged", "0.9149", *accuracy(averaged(*theirs), averaged(*ours))
    found = evaluate_families(model, dataset, test)
    yield 'The same, with "unknown family" counted as wrong', "", "", found.named_rightly

    shares = []
    for name in names:
        # Only the Isolation Forest is measured here; at 100 trees it is the same as at 200.
        model = grow_families(
            dataset, "table", train[dataset.families[train] != name], Growth(100, 1), FEATURES
        )
        found = evaluate_families(model, dataset, np.union1d(test, rows[dataset.families[rows] == name]))
        shares.append((found.unknown_among_new, found.unknown_among_known))
    new, known = np.transpose(shares)
    spread = f"{new.mean():.1%} (from {new.min():.0%} to {new.max():.0%})"
    yield "Each family left out in turn: its rows that are called unknown", "", "", spread
    yield "Rows of the known families that are called unknown", "", "", f"{known.mean():.1%}"
