"""Finding and opening the files to scan, without hanging on what is not a plain file."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ensemble.errors import SampleError

StrPath = str | os.PathLike[str]
Sample = StrPath | bytes


def find(paths: Iterable[StrPath]) -> Iterator[Path]:
    """Each path, with a folder replaced by the files below it, in order of name.

    Inside a folder, pipes, devices and links to folders are skipped. What cannot be listed or examined is
    yielded, so that opening it reports the cause.
    """
    for root in map(Path, paths):
        pending = [root]
        while pending:
            path = pending.pop()
            with contextlib.suppress(OSError):
                mode = path.stat().st_mode
                if stat.S_ISDIR(mode) and (path is root or not path.is_symlink()):
                    pending += sorted(path.iterdir(), key=os.fspath, reverse=True)
                    continue
                if not stat.S_ISREG(mode) and path is not root:
                    continue
            yield path


def open_sample(path: StrPath) -> BinaryIO:
    try:
        if Path(path).is_dir():
            os.scandir(path).close()  # raises the cause, if `find` could not list it
            raise SampleError("It is a folder, not a file.", "unreadable")
        file = open(path, "rb", opener=_open_without_waiting)  # noqa: SIM115
    except OSError as error:
        raise SampleError(f"It cannot be read: {error.strerror}.", "unreadable") from None
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise SampleError("It is a pipe or a device, not a file.", "unreadable")
    return file


def read_sample(sample: Sample, limit: int) -> bytes:
    """The sample's bytes. One of more than `limit` bytes is refused before it is read."""
    if not isinstance(sample, bytes):
        with open_sample(sample) as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise too_large(limit)
            try:
                sample = file.read(size + 1)
            except OSError as error:
                raise SampleError(f"It cannot be read: {error.strerror}.", "unreadable") from None
            if len(sample) > size:
                raise SampleError("It grew while it was being read.", "unreadable")
    if len(sample) > limit:
        raise too_large(limit)
    return sample


def size_of(sample: Sample | None) -> int:
    """0 for a file that cannot be examined: reading it gives the cause."""
    try:
        return len(sample or b"") if isinstance(sample, bytes | None) else Path(sample).stat().st_size
    except OSError:
        return 0


def too_large(limit: int) -> SampleError:
    return SampleError(
        f"It is larger than the limit of {limit:,} bytes (MALJURY_MAX_FILE_SIZE).", "too_large"
    )


def name_of(sample: Sample | None, name: str | None = None) -> str | None:
    """The `path` of a sample's report. Bytes that are not UTF-8 are escaped, since JSON cannot hold them."""
    if name is None and sample is not None and not isinstance(sample, bytes):
        name = os.fspath(sample)
    return name and os.fsencode(name).decode(errors="backslashreplace")


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # opening a pipe waits for a writer
