"""`maljury train` on a large synthetic table, beside one plain LightGBM fit with the same settings.

    python -m benchmarks.training [--rows 200000] [--trees 200] [--jobs 1]

Each runs in a process of its own and reads the same Parquet file. The rows are shaped like EMBER vectors: a
quarter of the 2,568 columns are dense, and the rest are sparse counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

WIDTH, DENSE, GROUP = 2568, 640, 10_000


def write_table(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    effect = rng.normal(size=WIDTH) * (rng.random(WIDTH) < 0.03)
    schema = pa.schema([*((f"f{index}", pa.float32()) for index in range(WIDTH)), ("label", pa.bool_())])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, GROUP):
            values = rng.random((WIDTH, min(GROUP, rows - start)), np.float32)
            values[DENSE:] = np.ceil(np.maximum(values[DENSE:] - 0.95, 0) * 80)
            signal = effect @ values + 4 * values[0] * values[1] + rng.normal(0, 0.5, values.shape[1])
            writer.write_table(pa.table([*values, signal > np.median(signal)], schema=schema))


def plain_lightgbm(path: Path, trees: int, jobs: int) -> None:
    """What a user would write instead: load the table, and fit once on four fifths of it."""
    import lightgbm

    from ensemble.lab.engines import Growth, lightgbm_settings

    frame = pq.read_table(path, use_threads=False).to_pandas(self_destruct=True)
    frame = frame.iloc[: len(frame) * 4 // 5]
    labels, growth = frame.pop("label"), Growth(trees=trees, threads=jobs)
    settings = lightgbm_settings(growth, len(frame))
    lightgbm.train(settings, lightgbm.Dataset(frame, labels, params=settings), growth.trees)


def measure(name: str, *arguments: object) -> float:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - began
    print(
        f"{name}: {cpu:.0f} s of CPU, {wall:.0f} s in all, peak {usage.ru_maxrss / 2**20:.2f} GiB", flush=True
    )
    return cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return plain_lightgbm(args.plain, args.trees, args.jobs)
    with tempfile.TemporaryDirectory() as folder:
        table, size = Path(folder) / "rows.parquet", ("--trees", args.trees, "--jobs", args.jobs)
        write_table(table, args.rows)
        ours = measure(
            "maljury train", "-m", "ensemble.cli", "train", table, "--out", f"{folder}/bundle", *size
        )
        plain = measure("plain LightGBM", "-m", "benchmarks.training", "--plain", table, *size)
    print(
        f"Four engines, three folds and the final fit took {ours / plain:.1f} times the CPU of one plain fit."
    )
    return None


if __name__ == "__main__":
    main()
