"""Repeat the papers' tables: python -m benchmarks.papers [PART...]

The tables are read from the folder `data` in MALJURY_TEST_DATA. With no argument, all parts run:
calls, duplicates, transfer, fusion, memory and families.
"""

import os
import sys
import time
from importlib import import_module
from pathlib import Path

from ensemble.lab.card import table

PARTS = {
    "calls": ("calls", "the_papers_split"),
    "duplicates": ("calls", "with_duplicates"),
    "transfer": ("calls", "other_sources"),
    "fusion": ("fusion", "fusion"),
    "memory": ("memory", "memory"),
    "families": ("families", "families"),
}
HEADS = ("What", "Published", "Their recipe", "Ours")
NOT_REPEATED = """Not repeated:
- EMBER 2018 (macro F1 0.965): its features are not among these tables. Four section fields stand in for it.
- The three-model fusion (0.823), its weights and its ablations: no file has features of all three domains,
  and the paper does not say what a model answers for another domain's row.
- The family paper's ROC AUC (0.88) and override: BIG 2015 has no clean file, so "an outlier is malware"
  cannot change a family's label."""


def main() -> None:
    if not os.environ.get("MALJURY_TEST_DATA") or set(sys.argv[1:]) - set(PARTS):
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        began = time.process_time()
        module, function = PARTS[part]
        measure = getattr(import_module(f"benchmarks.papers.{module}"), function)
        rows = [
            [f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row]
            for row in measure(Path(os.environ["MALJURY_TEST_DATA"]) / "data")
        ]
        print(f"{part} ({time.process_time() - began:.0f} s of CPU)\n\n{table(HEADS, rows)}\n", flush=True)
    print(NOT_REPEATED)


if __name__ == "__main__":
    main()
