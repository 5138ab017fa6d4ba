"""From traces of API calls to features, and to a LightGBM model."""

from dataclasses import dataclass
from typing import Any, Self

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ensemble.errors import InputError
from ensemble.evidence.behavior.grams import Grams
from ensemble.evidence.behavior.traces import Traces
from ensemble.lab.engines import Growth, lightgbm_settings
from ensemble.lab.rows import Index

MOST_RUNS = 3000
MOST_SINGLES = 1000
FEWEST_TRACES = 2


def distinct_traces(traces: Traces, labels: NDArray[np.int8] | None = None) -> Index:
    """The first row of each trace, or of each pair of a trace and a label."""
    keys = zip(
        map(bytes, traces.each()), [0] * len(traces) if labels is None else labels.tolist(), strict=True
    )
    first: dict[object, int] = {}
    for row, key in enumerate(keys):
        first.setdefault(key, row)
    return np.array(list(first.values()), np.intp)


def choose_features(traces: Traces) -> tuple[str, ...]:
    """The calls, and the runs of them, that occur in the most distinct traces. Labels play no part."""
    traces = traces.take(distinct_traces(traces))

    def commonest(grams: Grams, lengths: slice, most: int) -> list[str]:
        owners, codes = map(np.concatenate, zip(*list(grams.runs(traces))[lengths], strict=True))
        codes, counts = np.unique(np.unique(codes * len(traces) + owners) // len(traces), return_counts=True)
        best = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= FEWEST_TRACES))]
        return sorted(map(grams.name_of, codes[best].tolist()))

    if not (singles := commonest(Grams(traces.names), slice(1), MOST_SINGLES)):
        raise InputError("No API call occurs in two different traces, so there is nothing to learn.")
    return (*singles, *commonest(Grams(singles), slice(1, None), MOST_RUNS))


def sparse_matrix(features: tuple[str, ...], traces: Traces) -> Any:
    rows, columns = map(np.concatenate, zip(*Grams(features).cells(traces), strict=True))
    shape = len(traces), len(features)
    return sparse.csr_matrix((np.ones(len(rows), bool), (rows, columns)), shape).astype(np.float32)


@dataclass(frozen=True)
class CallModel:
    """What `maljury train` grows on the view `behavior`, here straight from traces, in a sparse matrix."""

    features: tuple[str, ...]
    booster: lightgbm.Booster

    @classmethod
    def grow(
        cls,
        traces: Traces,
        labels: NDArray[np.int8],
        growth: Growth,
        weights: NDArray[np.float64] | None = None,
        features: tuple[str, ...] | None = None,
    ) -> Self:
        features = features or choose_features(traces)
        settings = lightgbm_settings(growth, len(traces)) | {"force_col_wise": False, "force_row_wise": True}
        data = lightgbm.Dataset(sparse_matrix(features, traces), labels, weight=weights, params=settings)
        return cls(features, lightgbm.train(settings, data, growth.trees))

    def predict(self, traces: Traces) -> NDArray[np.float64]:
        return np.asarray(self.booster.predict(sparse_matrix(self.features, traces), num_threads=1))
