"""What one would write without `maljury train`. `benchmarks.training` times it.

    python benchmarks/peer_train.py TABLE TREES JOBS all|one

`all` fits the four engines on three folds and then on all four fifths that are not held out, and stacks their
out-of-fold scores. `one` fits LightGBM once.
"""

import sys

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from ensemble.lab.engines import BAG_ROWS, Growth, lightgbm_settings


def boost(values, labels, growth):
    settings = lightgbm_settings(growth, len(labels))
    return lightgbm.train(settings, lightgbm.Dataset(values, labels, params=settings), growth.trees)


def fit_and_score(values, labels, unseen, growth):
    scores = [boost(values, labels, growth).predict(unseen, num_threads=growth.threads)]
    chooser = SelectKBest(k=256).fit(values[:10_000], labels[:10_000])
    values, unseen = chooser.transform(values), chooser.transform(unseen)
    booster = xgboost.XGBClassifier(
        n_estimators=growth.trees,
        max_depth=growth.depth,
        learning_rate=growth.learning_rate,
        subsample=0.8,
        colsample_bytree=0.5,
        n_jobs=growth.threads,
    )
    forest = RandomForestClassifier(
        growth.forest_trees,
        max_depth=2 * growth.depth,
        min_samples_leaf=int(np.clip(len(labels) // 2000, 1, 10)),
        max_samples=min(len(labels), BAG_ROWS),
        n_jobs=growth.threads,
    )
    scores += [model.fit(values, labels).predict_proba(unseen)[:, 1] for model in (booster, forest)]
    scores.append(
        IsolationForest(n_estimators=growth.forest_trees).fit(values[~labels]).score_samples(unseen)
    )
    return np.column_stack(scores)


if __name__ == "__main__":
    table, trees, jobs, which = sys.argv[1:]
    growth, frame = Growth(trees=int(trees), threads=int(jobs)), pd.read_parquet(table, use_threads=False)
    cut = len(frame) * 4 // 5
    labels = frame.pop("label").to_numpy()[:cut]
    values, held_out = np.split(frame.to_numpy(), [cut])
    if which == "one":
        boost(values, labels, growth)
        sys.exit()
    opinions = np.empty((cut, 4))
    for seen, unseen in StratifiedKFold(3).split(values, labels):
        opinions[unseen] = fit_and_score(values[seen], labels[seen], values[unseen], growth)
    stack = LogisticRegression().fit(opinions, labels)
    print(stack.predict_proba(fit_and_score(values, labels, held_out, growth)))
