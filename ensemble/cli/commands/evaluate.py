"""`maljury evaluate`: how good a bundle is on labelled data."""

from pathlib import Path

import click

from ensemble.cli import config_option
from ensemble.text import printable


@click.command("evaluate")
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--bundle", metavar="NAME_OR_DIR", help="default, starter, or a bundle's folder.")
@click.option("--label", default="label", show_default=True, metavar="NAME", help="The label's column.")
@click.option(
    "--predictions",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    metavar="FILE.csv",
    help="Write each row's probability, verdict and providers' scores.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@config_option
def command(
    data: tuple[Path, ...], bundle: str | None, label: str, predictions: Path | None, as_json: bool
) -> None:
    """Measure a bundle, and each of its providers, on labelled data.

    DATA is a folder with the subfolders benign and malicious, EMBER2024 JSON lines, or a CSV or Parquet table
    of features, header fields or scores.
    """
    if predictions and predictions.exists() and any(map(predictions.samefile, data)):
        raise click.UsageError("--predictions names the input, which it would overwrite.")
    if predictions and not predictions.parent.is_dir():
        raise click.UsageError(f"There is no folder {printable(str(predictions.parent))} for --predictions.")

    import json
    from dataclasses import asdict

    from ensemble.bundle.catalog import load_or_starter
    from ensemble.cli.labelled import gather_opinions, write_predictions
    from ensemble.lab.evaluate import evaluate
    from ensemble.lab.figures import describe_evaluation
    from ensemble.settings import Settings

    settings = Settings.load(bundle=bundle)
    loaded, notice = load_or_starter(settings.bundle, settings)
    if notice:
        click.echo(f"maljury: {printable(notice)}", err=True)
    table = gather_opinions(data, loaded, settings, label=label)
    decisions = table.decide(loaded.manifest.jury)
    evaluation = evaluate(table, loaded.manifest.jury, decisions, loaded.id)
    if predictions:
        write_predictions(predictions, table, decisions)
    click.echo(json.dumps(asdict(evaluation), indent=2) if as_json else describe_evaluation(evaluation))
    if notice:
        raise click.exceptions.Exit(2)
