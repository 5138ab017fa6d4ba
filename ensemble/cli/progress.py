"""A progress bar on a terminal, and nothing anywhere else."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int) -> Iterator[T]:
    """The bar is taken down while the caller handles an item, so that the caller may print."""
    with tqdm(items, total=total, unit=" files", leave=False, disable=None if total > 1 else True) as bar:
        for item in bar:
            if bar.disable or not sys.stdout.isatty():
                yield item
            else:
                with bar.external_write_mode():
                    yield item
