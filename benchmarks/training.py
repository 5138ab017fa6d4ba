"""`maljury train` on a large synthetic table, beside plain scripts with the same settings.

    python -m benchmarks.training [--rows 200000] [--trees 200] [--jobs 1]

Each runs in a process of its own and reads the same Parquet file. The rows are shaped like EMBER vectors: a
quarter of the 2,568 columns are dense, and the rest are sparse counts.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.costs import Cost, cost_of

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


def compare(rows: int, trees: int, jobs: int) -> dict[str, Cost]:
    peer = Path(__file__).with_name("peer_train.py")
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder) / "rows.parquet", rows)
        options = ("--out", f"{folder}/bundle", "--trees", trees, "--jobs", jobs)
        return {
            "maljury train": cost_of("-m", "ensemble.cli", "train", table, *options),
            "the same 16 fits by the four libraries": cost_of(peer, table, trees, jobs, "all"),
            "one LightGBM fit": cost_of(peer, table, trees, jobs, "one"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    for name, cost in compare(**vars(parser.parse_args())).items():
        print(f"{name}: {cost}")


if __name__ == "__main__":
    main()
