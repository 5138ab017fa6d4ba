import gzip
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from scipy.special import logit
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from ensemble.errors import BundleError
from ensemble.providers.spec import TREE_ENGINES
from ensemble.providers.trees import TreeModel

CATEGORY, MISSING, NOISE = 2, 1, 4


@pytest.fixture(scope="module")
def data():
    """The label depends on a number, on whether another is missing, and on a category."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1500, 5)).astype(np.float32)
    rows[:, CATEGORY] = rng.integers(0, 9, len(rows))
    rows[rng.random(len(rows)) < 0.2, MISSING] = np.nan
    signal = rows[:, 0] + 2 * np.isnan(rows[:, MISSING]) + 2 * np.isin(rows[:, CATEGORY], (1, 4, 7))
    return rows, (signal + rng.normal(0, 0.3, len(rows)) > 1).astype(int)


def load(tmp_path, engine, model):
    path = tmp_path / "model"
    if engine == "lightgbm":
        path.write_text(model.model_to_string())
    elif engine == "xgboost":
        path.write_bytes(model.save_raw("ubj"))
    else:
        path.write_bytes(gzip.compress(treelite.sklearn.import_model(model).serialize_bytes()))
    return TreeModel(engine, path)


def boost_lightgbm(rows, labels, **settings):
    settings = {"objective": "binary", "num_leaves": 8, "num_threads": 1, "verbosity": -1} | settings
    return lightgbm.train(settings, lightgbm.Dataset(rows, labels, categorical_feature=[CATEGORY]), 25)


def test_xgboost_agrees_with_its_own_predictions_and_path_attributions(tmp_path, data):
    rows, labels = data
    matrix = xgboost.DMatrix(rows, labels, feature_types=list("qqcqq"), enable_categorical=True)
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 4, "nthread": 1}, matrix, 25)
    model = load(tmp_path, "xgboost", booster)
    np.testing.assert_allclose(model.predict(rows), booster.predict(matrix), atol=1e-6)
    theirs = booster.predict(matrix, pred_contribs=True, approx_contribs=True)[:100, :-1]
    np.testing.assert_allclose(model.attribute(rows[:100]), theirs, atol=1e-4)


def test_lightgbm_attributions_add_up_as_its_shap_values_do_and_resemble_them(tmp_path, data):
    rows, labels = data
    booster = boost_lightgbm(rows, labels)
    model = load(tmp_path, "lightgbm", booster)
    np.testing.assert_allclose(model.predict(rows), booster.predict(rows), atol=1e-12)
    shap = booster.predict(rows[:200], pred_contrib=True)[:, :-1]
    ours = model.attribute(rows[:200])
    np.testing.assert_allclose(ours.sum(1), shap.sum(1), atol=1e-5)
    for feature in (0, MISSING, CATEGORY):
        assert np.corrcoef(ours[:, feature], shap[:, feature])[0, 1] > 0.9


def test_a_forest_agrees_with_scikit_learn_and_attributes_in_log_odds(tmp_path, data):
    rows, labels = data
    forest = RandomForestClassifier(15, max_depth=5, random_state=0).fit(rows, labels)
    model = load(tmp_path, "forest", forest)
    scores = model.predict(rows)
    np.testing.assert_allclose(scores, forest.predict_proba(rows)[:, 1], atol=1e-12)
    shares = model.attribute(rows[:200])
    expected = logit(scores[:200]) - logit(labels.mean())
    np.testing.assert_allclose(shares.sum(1).clip(-2, 2), expected.clip(-2, 2), atol=0.1)
    assert shares[np.isnan(rows[:200, MISSING]), MISSING].min() > 0


def test_an_outlier_is_blamed_on_its_odd_feature(tmp_path, data):
    rows = np.nan_to_num(data[0])
    forest = IsolationForest(n_estimators=60, random_state=0).fit(rows)
    model = load(tmp_path, "anomaly", forest)
    np.testing.assert_allclose(model.predict(rows), -forest.score_samples(rows), atol=1e-6)
    [shares] = model.attribute(np.array([[0, 0, 4, 0, 30]], np.float32))
    assert shares.argmax() == NOISE
    assert shares[NOISE] > 0


def test_many_classes_give_a_column_each(tmp_path, data):
    rows = data[0]
    classes = np.digitize(rows[:, 0], [-0.5, 0.5])
    booster = boost_lightgbm(rows, classes, objective="multiclass", num_class=3)
    forest = RandomForestClassifier(10, max_depth=4, random_state=0).fit(rows, classes)
    for engine, trained, expected in [
        ("lightgbm", booster, booster.predict(rows)),
        ("forest", forest, forest.predict_proba(rows)),
    ]:
        model = load(tmp_path, engine, trained)
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-9)


def test_batches_of_any_size_give_the_same_scores_and_a_wrong_width_is_refused(tmp_path, data):
    rows, labels = data
    model = load(tmp_path, "lightgbm", boost_lightgbm(rows, labels))
    assert model.predict(rows[:0]).shape == (0,)
    assert model.predict(rows[7:8])[0] == model.predict(rows)[7]
    np.testing.assert_array_equal(model.attribute(rows[7:8])[0], model.attribute(rows)[7])
    with pytest.raises(BundleError, match="takes 5 features, not 4"):
        model.predict(rows[:, :4])


@pytest.mark.parametrize("engine", TREE_ENGINES)
@pytest.mark.parametrize(
    "content", [b"", b"not a model", b'{"learner": 1}', gzip.compress(b"not a model", mtime=0)]
)
def test_a_file_that_is_no_model_is_a_bundle_error(tmp_path, engine, content):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(BundleError, match="Cannot load"):
        TreeModel(engine, tmp_path / "model")


def test_the_published_model_gives_the_reference_probabilities(test_data):
    reference = np.load(test_data / "ember" / "reference-vectors.npz")
    path = test_data / "ember" / "models" / "EMBER2024_all.model"
    model, rows = TreeModel("lightgbm", path), reference["vector"]
    np.testing.assert_allclose(model.predict(rows), reference["probability"], rtol=1e-6)
    shap = lightgbm.Booster(model_file=path).predict(rows[::60], pred_contrib=True, num_threads=1)[:, :-1]
    ours = model.attribute(rows[::60])
    np.testing.assert_allclose(ours.sum(1), shap.sum(1), atol=1e-4)
    assert np.corrcoef(ours.ravel(), shap.ravel())[0, 1] > 0.8


def test_running_a_model_imports_no_training_library():
    code = (
        "import sys, ensemble.providers.trees; print({'lightgbm', 'xgboost', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
