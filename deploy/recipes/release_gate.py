"""A release gate: exits 0 only when Maljury allows every named file. The key is MALJURY_API_KEY."""

import asyncio
import sys
from pathlib import Path

import click

from ensemble import AsyncClient, Report
from ensemble.errors import MaljuryError
from ensemble.text import printable


async def scan(url: str, files: tuple[Path, ...], seconds: float) -> list[Report]:
    async with AsyncClient(url) as maljury, asyncio.timeout(seconds):
        return await maljury.scan_many(files)


@click.command(help=__doc__)
@click.argument("url")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--seconds", default=600.0, show_default=True, help="The time for all the files.")
def main(url: str, files: tuple[Path, ...], seconds: float) -> None:
    try:
        reports = asyncio.run(scan(url, files, seconds))
    except (MaljuryError, TimeoutError) as error:
        cause = str(error) or f"No verdict within {seconds:g} s."
        sys.exit(printable(f"Stopped, as the files could not be checked. {cause}"))
    stopped = [report for report in reports if report.action != "allow"]
    for report in stopped:
        cause = (
            report.error.message if report.error else f"{report.verdict or report.status}, {report.action}"
        )
        click.echo(printable(f"Stopped {report.path}: {cause}"), err=True)
    if stopped:
        sys.exit(1)
    click.echo(f"Allowed: {len(reports)} of {len(files)}.")


if __name__ == "__main__":
    main()
