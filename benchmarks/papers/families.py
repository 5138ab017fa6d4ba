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
    ours = [model.scores(engine, dataset, test) for engine in ("forest", "xgboost")]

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
        model = grow_families(dataset, "table", train[dataset.families[train] != name], Growth(), FEATURES)
        groups = rows[dataset.families[rows] == name], test[dataset.families[test] != name]
        outliers = [model.scores("anomaly", dataset, it) > model.spec.outlier_limit for it in groups]
        shares.append([flags.mean() for flags in (*outliers, *(model.name(dataset, it)[1] for it in groups))])
    alone, reported = np.mean(shares, axis=0).reshape(2, 2)
    what = "Each family left out in turn: share called unknown, of it and of the others"
    yield what, "", "{:.1%}, {:.1%}".format(*alone), "{:.1%}, {:.1%}".format(*reported)
    new = np.array(shares)[:, 2]
    yield "The least and the most for one family", "", "", f"{new.min():.0%}, {new.max():.0%}"
