"""Where Maljury keeps its state, which a client also needs to know."""

import os
from pathlib import Path

KEY_FILE = "api-key"


def default_home() -> Path:
    return Path(os.environ.get("MALJURY_HOME") or "~/.maljury").expanduser()
