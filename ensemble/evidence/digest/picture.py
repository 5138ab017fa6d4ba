"""A file at a glance, for a model that reads pictures."""

import io

import numpy as np
from PIL import Image

SIDE = 128
_WINDOW = 256
_ROWS = 1024  # of windows at a time, which keeps their tallies in the CPU's cache


def picture_of(data: bytes) -> bytes:
    """A grey PNG, row by row from the file's start: byte values on the left, entropy on the right.

    A pixel stands for an equal share of the file, and is measured on the 256 bytes from that share's start:
    their mean, and H = -sum(p log2 p). So not even a small file can be read back from its picture.
    """
    codes = np.frombuffer(data.ljust(_WINDOW, b"\0"), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(codes, _WINDOW)
    wanted = np.linspace(0, len(windows) - 1, SIDE * SIDE).astype(np.intp) // _WINDOW * _WINDOW
    starts, pixels = np.unique(wanted, return_inverse=True)
    shares = np.arange(1, _WINDOW + 1) / _WINDOW
    terms = np.append(0, -shares * np.log2(shares))
    means, entropies = [], []
    for first in range(0, len(starts), _ROWS):
        rows = windows[starts[first : first + _ROWS]]
        cells = rows + 256 * np.arange(len(rows))[:, None]
        counts = np.bincount(cells.ravel(), minlength=256 * len(rows)).reshape(-1, 256)
        means.append(rows.mean(axis=1))
        entropies.append(terms[counts].sum(axis=1) * 255 / 8)
    panels = [np.concatenate(values)[pixels].reshape(SIDE, SIDE) for values in (means, entropies)]
    png = io.BytesIO()
    Image.fromarray(np.hstack(panels).round().astype(np.uint8)).save(png, "PNG")
    return png.getvalue()
