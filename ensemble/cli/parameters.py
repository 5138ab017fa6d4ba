"""Types of value that several commands take."""

import math
from pathlib import Path
from typing import Any

import click


class Number(click.FloatRange):
    """Also takes 1% for 0.01, and refuses the NaN and infinity that a range lets through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            number = float(text.removesuffix("%")) / (100 if "%" in text else 1)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            self.fail(f"{text} is not a number.", param, ctx)
        return float(super().convert(number, param, ctx))


AMOUNT = Number(0)
SHARE = Number(0, 1, min_open=True, max_open=True)
PATH = click.Path(exists=True, path_type=Path)
