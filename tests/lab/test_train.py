from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ensemble.errors import InputError
from ensemble.lab.engines import Growth, Lesson
from ensemble.lab.rows import Collector, Matrix
from ensemble.lab.selection import best_features, mutual_information
from ensemble.lab.splits import assign_folds, choose_split, hold_out
from ensemble.lab.train import Plan, train

QUICK = Plan(growth=Growth(trees=12, depth=3, learning_rate=0.3))


def dataset(rows=400, width=8, signal=2.0, **columns):
    """f0 shifts with the label, f1 spreads with it, and the rest is noise."""
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 2
    values = rng.normal(size=(rows, width)).astype(np.float32)
    values[:, 0] += signal * labels
    values[:, 1] *= 1 + signal * labels
    values[rng.random(values.shape) < 0.03] = np.nan
    collector = Collector()
    features = tuple(f"f{index}" for index in range(width))
    collector.add({"table": Matrix(features, values)}, labels=labels, **columns)
    return collector.finish()


def test_all_engines_learn_and_the_same_seed_gives_the_same_bundle():
    data, steps = dataset(), []
    training = train(data, QUICK, lambda step, part: steps.append(part))
    fitted, rows = training.fitted, training.held_out
    assert [juror.fitted for juror in fitted.jury.jurors] == [True, True, True, False]
    aucs = [roc_auc_score(data.labels[rows], column) for column in fitted.models.scores(data, rows).T]
    assert min(aucs[:3]) > 0.85
    assert aucs[3] > 0.6
    assert fitted.jury.autonomy == "allow"
    assert sum(steps) == pytest.approx(1)
    again = train(data, QUICK).fitted
    assert (again.models, again.jury) == (fitted.models, fitted.jury)


def test_nothing_leaks_through_duplicates_or_selection_and_a_useless_model_may_not_allow():
    noise = dataset(rows=200, width=300, signal=0)
    twice = noise.take(np.tile(np.arange(200), 2))
    training = train(twice, replace(QUICK, engines=("forest",), features=10))
    fitted = training.fitted
    assert sorted([*fitted.rows, *training.held_out]) == list(range(200))
    assert roc_auc_score(twice.labels[fitted.rows], fitted.opinions[:, 0]) < 0.62
    assert len(fitted.models.providers[0].features) == 10
    assert fitted.jury.autonomy == "review"
    assert "ROC AUC of 0.8" in training.warnings[0]


@pytest.mark.parametrize(
    ("rows", "plan", "message"),
    [
        (np.arange(0, 400, 2), QUICK, "All 200 rows of the data are benign"),
        (np.arange(400) % 12, QUICK, "Without duplicates there are 6 benign and 6 malicious"),
        (np.arange(400), replace(QUICK, engines=("anomaly",)), "does not vote"),
        (np.arange(400), replace(QUICK, split="time"), "Cannot split by time"),
        (np.arange(400), replace(QUICK, split="source"), "fewer than 3"),
    ],
)
def test_what_cannot_be_trained_is_explained(rows, plan, message):
    with pytest.raises(InputError, match=message):
        train(dataset().take(rows), plan)


def test_the_least_data_with_the_largest_holdout_still_trains():
    assert len(train(dataset(rows=20), replace(QUICK, holdout=0.5, folds=20)).held_out) == 10


def test_by_time_the_latest_rows_are_held_out():
    data, rows = dataset(times=np.random.default_rng(1).permutation(400)), np.arange(400)
    assert choose_split(data, rows, None) == "time"
    kept, held = hold_out(data, rows, "time", 0.2, 0)
    assert len(held) == 80
    for label in (0, 1):
        assert (
            data.times[kept[data.labels[kept] == label]].max()
            < data.times[held[data.labels[held] == label]].min()
        )


@pytest.mark.parametrize("seed", range(10))
def test_by_source_no_source_is_on_both_sides_and_every_side_has_both_classes(seed):
    rng, rows = np.random.default_rng(seed), np.arange(400)
    data = dataset(sources=[f"{row % 2}-{min(rng.geometric(0.4), 3 + seed)}" for row in rows])
    assert choose_split(data, rows, None) == "source"
    kept, held = hold_out(data, rows, "source", 0.2, seed)
    folds = assign_folds(data, kept, "source", 3, seed)
    sides = [held, *(kept[folds == fold] for fold in np.unique(folds))]
    assert sum(len(set(data.sources[side])) for side in sides) == len(set(data.sources))
    assert all(set(data.labels[side]) == {0, 1} for side in sides)


@pytest.mark.parametrize("method", ["filter", "importance"])
def test_selection_finds_a_shift_and_a_spread(method):
    data = dataset(rows=2000, width=30)
    matrix = data.views["table"]
    matrix.values[:, 5], matrix.values[:, 6] = 1, np.nan
    lesson = Lesson(matrix, np.arange(2000), data.labels, np.ones(2000), matrix.features)
    assert best_features(lesson, 1, method, QUICK.growth) == ("f0",)
    assert "f1" in best_features(lesson, 5, method, QUICK.growth)


def test_mutual_information_of_known_cases():
    labels = np.arange(64, dtype=np.int8) % 2
    columns = [labels, np.where(labels, np.nan, 1), np.ones(64), np.arange(64) // 2 % 2]
    found = mutual_information(np.column_stack(columns).astype(np.float32), labels)
    assert found == pytest.approx([np.log(2), np.log(2), 0, 0])
