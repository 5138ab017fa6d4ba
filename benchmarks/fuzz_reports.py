"""Fuzz the sandbox and memory readers: python -m benchmarks.fuzz_reports FOLDER [-max_total_time=900]

FOLDER keeps the inputs and any finding; other options are libFuzzer's.
An input's first byte picks its reader.
"""

import gzip
import json
import sys
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["ensemble.evidence"]):
    from ensemble.errors import InputError
    from ensemble.evidence import saved
    from ensemble.evidence.behavior.report import read_report
    from ensemble.evidence.memory.features import FEATURES, PLUGINS
    from ensemble.evidence.memory.output import read_memory

from tests.evidence.made import DUMP, cuckoo

LIMIT = 2**18
FILES = ("report", "table.csv", *(f"{plugin}.json" for plugin in PLUGINS))
GRAMS = ("NtClose", "NtOpenKey", "NtOpenKey NtClose", "NtClose NtOpenKey NtClose")
FOLDER = Path(sys.argv[1])


def seeds() -> list[tuple[str, bytes]]:
    calls = ["NtOpenKeyEx", "ZwClose", "ntdll.dll!NtClose"] * 4
    report = json.dumps(cuckoo(calls, b"file"))
    table = f"a title\nname,{','.join(FEATURES[:4])}\ndump,40,12,13.5,0\n"
    return [
        *(
            ("report", text.encode())
            for text in (report, "# calls\n" + "(1)\n".join(calls), json.dumps(calls))
        ),
        ("report", gzip.compress(report.encode())),
        ("report", report.encode("utf-16")),
        ("table.csv", table.encode()),
        ("table.csv", table.replace(",", ";").replace("13.5", '"13,5"').encode()),
        *((f"{plugin}.json", json.dumps(rows).encode()) for plugin, rows in DUMP.items()),
    ]


def check(data: bytes) -> None:
    if not data:
        return
    path = FOLDER / FILES[data[0] % len(FILES)]
    path.write_bytes(data[1:])
    try:
        view = read_report(path, LIMIT).view if path.name == "report" else read_memory(path, LIMIT)
    except InputError as error:
        assert str(error).isprintable() and str(FOLDER) not in str(error)
        return
    features = GRAMS if path.name == "report" else FEATURES
    row = view.row(features)
    assert row.shape == (len(features),) and not np.isinf(row).any()
    words = [*view.summary(), *view.topics(features, np.ones_like(row)), view.objection(features) or ""]
    assert all(map(str.isprintable, words)) and view.fingerprint


def main() -> None:
    inputs = FOLDER / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    for number, (name, seed) in enumerate(seeds()):
        (inputs / f"seed-{number}").write_bytes(bytes([FILES.index(name)]) + seed)
    saved.CHUNK = 256  # so that small inputs cross the ends of chunks too
    limits = ["-max_len=4096", "-timeout=120", "-rss_limit_mb=1024"]
    atheris.Setup([sys.argv[0], str(inputs), f"-artifact_prefix={FOLDER}/", *limits, *sys.argv[2:]], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
