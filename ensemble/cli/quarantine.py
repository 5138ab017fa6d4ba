"""Moving a file where nobody runs it by accident, with a record of where it was."""

import hashlib
import json
import os
import shutil
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from ensemble.errors import SampleError
from ensemble.report import Report
from ensemble.samples import open_sample

LEDGER = "origins.jsonl"


def move_to_quarantine(file: Path, report: Report, folder: Path) -> Path:
    """The original goes only after its copy and the record of it are safely on disk."""
    if file.is_symlink():
        raise SampleError("it is a link; scan the file that it points to")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if file.parent.samefile(folder):
        raise SampleError("it is in the quarantine folder already")
    with open_sample(file) as original:
        mode = os.fstat(original.fileno()).st_mode
        target = _new_file(folder, str(report.sha256))
        try:
            with target.open("r+b") as copy:
                shutil.copyfileobj(original, copy)
                copy.seek(0)
                if hashlib.file_digest(copy, "sha256").hexdigest() != report.sha256:
                    raise SampleError("it has changed since it was scanned")
                os.fsync(copy.fileno())
        except BaseException:
            target.unlink()
            raise
    origin = {
        "file": target.name,
        "from": str(file.absolute()),
        "mode": f"{mode & 0o7777:o}",
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "sha256": report.sha256,
        "verdict": report.verdict,
        "decided_by": report.decided_by,
    }
    with (folder / LEDGER).open("a") as ledger:
        print(json.dumps(origin), file=ledger, flush=True)
        os.fsync(ledger.fileno())
    file.unlink()
    return target


def _new_file(folder: Path, sha256: str) -> Path:
    for copy in count(1):
        target = folder / f"{sha256}{f'-{copy}' if copy > 1 else ''}.quarantined"
        try:
            target.touch(0o600, exist_ok=False)
        except FileExistsError:
            continue
        break
    return target
