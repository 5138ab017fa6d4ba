"""A bundle's tree providers on a data set."""

import numpy as np
from numpy.typing import NDArray

from ensemble.bundle.manifest import Bundle
from ensemble.errors import InputError
from ensemble.lab.further import abstains
from ensemble.lab.rows import Dataset, Index, Matrix
from ensemble.providers.spec import TREE_ENGINES
from ensemble.providers.trees import TreeModel

CHUNK_ROWS = 4096


def predict(bundle: Bundle, dataset: Dataset, rows: Index | None = None) -> dict[str, NDArray[np.float64]]:
    """The score of each row, or of those `rows`, from each provider that the data can feed."""
    rows = np.arange(len(dataset)) if rows is None else rows
    scores = {}
    for spec in bundle.manifest.providers:
        for engine in TREE_ENGINES:
            if spec.engine == engine and spec.view and spec.view in dataset.views:
                model = TreeModel(engine, bundle.path_of(spec.file))
                scores[spec.name] = score_rows(model, dataset.views[spec.view], rows, spec.features)
                scores[spec.name][abstains(spec.view, dataset.views[spec.view])[rows]] = np.nan
    if not scores:
        raise InputError(f"No provider of {bundle.id} reads the data's view, {' or '.join(dataset.views)}.")
    return scores


def score_rows(
    model: TreeModel, matrix: Matrix, rows: Index, features: tuple[str, ...] | None
) -> NDArray[np.float64]:
    """In chunks, so that a large data set is never copied whole."""
    chunks = np.array_split(rows, len(rows) // CHUNK_ROWS + 1)
    return np.concatenate([model.predict(matrix.select(chunk, features)) for chunk in chunks])
