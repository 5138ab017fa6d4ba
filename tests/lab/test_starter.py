from dataclasses import replace

import numpy as np

from ensemble.bundle.catalog import load_bundle, read_default
from ensemble.bundle.published import EMBER2024
from ensemble.fusion.decide import decide_many
from ensemble.lab import starter
from ensemble.lab.datasets import load_dataset
from ensemble.lab.engines import Growth
from ensemble.lab.predict import predict
from ensemble.settings import Settings


def test_the_recipe_makes_both_bundles(test_data, corpus, tmp_path, monkeypatch):
    """On a few small packages and a tenth of the tables' rows, with small models."""
    monkeypatch.setattr(starter, "PLAN", replace(starter.PLAN, growth=Growth(trees=10, depth=3)))
    packages = tmp_path / "packages"
    for package in [*corpus.glob("pip-*"), *corpus.glob("setuptools-*"), *corpus.glob("pyinstaller-*")]:
        (packages / package.name).mkdir(parents=True)
        for file in package.rglob("*.exe"):
            (packages / package.name / file.name).write_bytes(file.read_bytes())
    data = starter.load_sources(test_data / "data" / "headers", packages)
    rows = np.flatnonzero((np.arange(len(data)) % 10 == 0) | ~np.isin(data.sources, list(starter.TABLES)))

    bundle = starter.write_bundles(data, starter.train_starter(data, rows), tmp_path)
    assert bundle.manifest.jury.autonomy == "review"
    assert all(package.name in bundle.card for package in packages.iterdir())
    default = read_default(tmp_path, test_data / "ember" / "models" / EMBER2024.file)
    assert default.path_of("xgboost.ubj") == bundle.path_of("xgboost.ubj")


def test_the_shipped_starter_still_fits_the_header_features(test_data):
    """These are its own training rows: this catches a change of features, and measures nothing."""
    bundle = load_bundle("starter", Settings())
    data = load_dataset(test_data / "data" / "headers" / "clamp.csv", Settings(), label="class")
    jury, scores = bundle.manifest.jury, predict(bundle, data)
    flagged = decide_many(np.column_stack([scores[name] for name in jury.names]), jury, explain=False).flagged
    assert flagged[data.labels == 1].mean() > 0.65
    assert flagged[data.labels == 0].mean() < 0.05
