"""Tree models of all four engines, run by Treelite: none of the libraries that trained them is needed."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import treelite
from numpy.typing import NDArray

from ensemble.errors import BundleError
from ensemble.providers.spec import TreeEngineName

SUFFIXES: dict[TreeEngineName, str] = {
    "lightgbm": ".model",
    "xgboost": ".ubj",
    "forest": ".treelite.gz",
    "anomaly": ".treelite.gz",
}
"""LightGBM's text, XGBoost's binary JSON, and Treelite's checkpoint for scikit-learn's forests."""


class TreeModel:
    """One model file. Its answer for a row does not depend on the rows beside it."""

    def __init__(self, engine: TreeEngineName, path: Path) -> None:
        self.engine = engine
        try:
            self._model = _load(engine, path)
        except (treelite.TreeliteError, OSError, EOFError, ValueError, zlib.error) as error:
            cause = str(error).partition("\n")[0]
            raise BundleError(f"Cannot load {path} as a model of the engine {engine}: {cause}") from None
        self.width: int = self._model.num_feature
        self._outputs = int(self._model.get_header_accessor().get_field("num_class")[0])
        self._dtype = np.dtype(self._model.input_type)
        self._paths: dict[int, _Paths] = {}

    def predict(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        """Per row: the probability of malware, the outlier score in 0..1, or one probability per class."""
        scores = self._scores(rows)
        return scores if scores.shape[1] > 2 else scores[:, -1]

    def attribute(self, row: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each feature's push, in log-odds, towards malware, an outlier, or the likeliest of many classes.

        Path attribution (Saabas): a split's feature is credited with E[output | child] - E[output | node],
        so that the credits add up to this row's log-odds less those of the average training row.
        """
        rows = row[np.newaxis]
        output = int(self._scores(rows)[0].argmax()) if self._outputs > 2 else self._outputs - 1
        if output not in self._paths:
            self._paths[output] = _Paths(self._model, output)
        paths = self._paths[output]
        credit = paths.credit(treelite.gtil.predict_leaf(self._model, self._input(rows), nthread=1)[0])
        if self.engine in ("forest", "anomaly"):
            credit *= self._log_odds_per_unit(paths.expected, credit.sum())
        return credit.astype(np.float32)

    def _log_odds_per_unit(self, expected: float, change: float) -> float:
        """A forest averages probabilities or depths; this is the slope of log-odds over such a change."""
        change = change if abs(change) > 1e-9 else 1e-9
        ends = np.array([expected, expected + change]) / self._model.num_tree
        if self.engine == "anomaly":
            ends = 2 ** (-ends / self._model.get_header_accessor().get_field("ratio_c")[0])
        ends = 1e-3 + ends * (1 - 2e-3)  # a unanimous forest has no log-odds
        return float(np.diff(np.log(ends / (1 - ends)))[0] / change)

    def _scores(self, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        if not len(rows):
            return np.empty((0, self._outputs))
        scores = treelite.gtil.predict(self._model, self._input(rows), nthread=1)
        return np.asarray(scores[:, 0], np.float64)

    def _input(self, rows: NDArray[np.float32]) -> NDArray[Any]:
        if rows.ndim != 2 or rows.shape[1] != self.width:  # Treelite would pad a short row in silence
            raise BundleError(f"The {self.engine} model takes {self.width} features, not {rows.shape[-1]}.")
        return np.ascontiguousarray(rows, self._dtype)


def _load(engine: TreeEngineName, path: Path) -> Any:
    if engine == "lightgbm":
        return treelite.frontend.load_lightgbm_model(path)
    if engine == "xgboost":
        return treelite.frontend.load_xgboost_model(path, format_choice="inspect")
    return treelite.Model.deserialize_bytes(gzip.decompress(path.read_bytes()))


class _Paths:
    """The nodes of all trees in flat arrays, with what the step into each adds to one output."""

    def __init__(self, model: Any, output: int) -> None:
        trees = [model.get_tree_accessor(index) for index in range(model.num_tree)]

        def field(name: str) -> NDArray[Any]:
            return np.concatenate([tree.get_field(name) for tree in trees])

        sizes = np.array([len(tree.get_field("cleft")) for tree in trees])
        self._roots = np.cumsum(sizes) - sizes
        self._width = model.num_feature
        left, right = field("cleft"), field("cright")
        inner = left >= 0
        left, right = (child + np.repeat(self._roots, sizes) for child in (left, right))

        classes = model.get_header_accessor().get_field("class_id")
        if classes[0] < 0:  # each leaf holds a value for every class
            value = np.zeros(len(inner))
            value[~inner] = np.concatenate([_leaf_column(tree, output) for tree in trees])
        else:
            value = field("leaf_value").astype(np.float64) * np.repeat(classes == output, sizes)
        cover = field("sum_hess" if len(trees[0].get_field("sum_hess")) else "data_count").astype(np.float64)
        cover = np.maximum(cover, 1e-12) if len(cover) == len(value) else np.ones(len(value))

        levels = [self._roots[inner[self._roots]]]
        while len(levels[-1]):
            children = np.concatenate([left[levels[-1]], right[levels[-1]]])
            levels.append(children[inner[children]])
        self._parent = np.full(len(value), -1)
        for nodes in reversed(levels):
            children = np.stack([left[nodes], right[nodes]])
            value[nodes] = (value[children] * cover[children]).sum(0) / cover[children].sum(0)
            self._parent[children] = nodes
        self._step = value - value[self._parent]
        self._feature = field("split_index")[self._parent]
        self.expected = float(value[self._roots].sum())

    def credit(self, leaves: NDArray[Any]) -> NDArray[np.float64]:
        """Climb from the leaf that each tree chose. Treelite has dealt with categories and missing values."""
        nodes = self._roots + leaves.astype(np.intp)
        visited = []
        while len(nodes):
            nodes = nodes[self._parent[nodes] >= 0]
            visited.append(nodes)
            nodes = self._parent[nodes]
        path = np.concatenate(visited)
        return np.bincount(self._feature[path], self._step[path], self._width).astype(np.float64)


def _leaf_column(tree: Any, output: int) -> NDArray[np.float64]:
    starts = tree.get_field("leaf_vector_begin")[tree.get_field("cleft") < 0].astype(np.intp)
    return np.asarray(tree.get_field("leaf_vector")[starts + output], np.float64)
