"""What one cell of a table means. Each parser raises a ValueError that gives the cause."""

import math
import re
from datetime import UTC, datetime

BLANKS = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "<na>"))
LABELS = dict.fromkeys(("0", "false", "no", "benign", "clean", "goodware"), 0) | dict.fromkeys(
    ("1", "true", "yes", "malicious", "malware"), 1
)

_GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
DECIMAL_COMMA = re.compile(rf"(?!{_GROUPED}$)[-+]?\d*,\d+([eE][-+]?\d+)?\s?%?")
"""A number whose comma cannot be a thousands separator."""


def parse_label(cell: str) -> int:
    """1 for malicious, 0 for benign."""
    word = re.sub(r"[.,]0+$", "", cell.strip().casefold())
    if word not in LABELS:
        found = f"'{cell[:40]}' is not a label" if word else "the label is empty"
        raise ValueError(f"{found}; use 0 or benign, 1 or malicious")
    return LABELS[word]


def parse_number(cell: str, decimal_comma: bool = False) -> float:
    """NaN for an empty cell. `decimal_comma` says that other cells of the table show such a comma."""
    text = cell.strip().casefold().replace("\N{MINUS SIGN}", "-")
    if text in BLANKS:
        return math.nan
    if text in ("true", "false"):
        return float(text == "true")
    if re.fullmatch(_GROUPED, text) and ("." if decimal_comma else ",") in text:
        raise ValueError(f"'{cell}' may be a fraction or thousands; save it with no thousands separator")
    try:
        if text.startswith("0x"):
            return float(int(text, 16))
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except (ValueError, OverflowError):
        raise ValueError(
            f"'{cell[:40]}' is not a number; write it with no unit or thousands separator, or leave it empty"
        ) from None


def parse_time(cell: str) -> float:
    """Seconds since 1970, from those or from a date that starts with its year; NaN for an empty cell."""
    text = cell.strip()
    if text.casefold() in BLANKS:
        return math.nan
    if re.fullmatch(r"\d+(\.\d+)?", text) and not re.fullmatch(r"(19|20)\d{6}", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
    except ValueError:
        raise ValueError(f"'{cell[:40]}' is not a date in the unambiguous form 2024-01-31") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def parse_kind(cell: str) -> str:
    """EXE, DLL or driver. Any other word is an unknown kind, since the column may mean something else."""
    return {"exe": "EXE", "dll": "DLL", "driver": "driver", "sys": "driver"}.get(cell.casefold(), "")
