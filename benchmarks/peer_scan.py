"""What one would write without Maljury: thrember and LightGBM on every core. `benchmarks.speed` times it.

python benchmarks/peer_scan.py MODEL FILE_OR_FOLDER
"""

import multiprocessing
import sys
from pathlib import Path

import lightgbm
import numpy as np
import thrember

EXTRACTOR = thrember.PEFeatureExtractor()


def vector_of(path: Path) -> np.ndarray:
    return EXTRACTOR.feature_vector(path.read_bytes())


if __name__ == "__main__":
    model, target = sys.argv[1], Path(sys.argv[2])
    if target.is_file():
        paths, vectors = [target], [vector_of(target)]
    else:  # largest first, so that no core waits for the other at the end
        paths = sorted(
            (path for path in target.rglob("*") if path.is_file()), key=lambda p: -p.stat().st_size
        )
        with multiprocessing.Pool() as pool:
            vectors = pool.map(vector_of, paths, chunksize=1)
    for path, probability in zip(
        paths, lightgbm.Booster(model_file=model).predict(np.stack(vectors)), strict=True
    ):
        print(f"{probability:.4f} {path}")
