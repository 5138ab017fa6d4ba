"""From a name or a folder to a bundle."""

from pathlib import Path

from ensemble.bundle.manifest import CARD, MANIFEST, Bundle
from ensemble.bundle.published import EMBER2024
from ensemble.errors import BundleError, ModelUnavailableError
from ensemble.settings import Settings

SHIPPED = Path(__file__).parent / "shipped"
NAMES = ("default", "starter")


def load_bundle(name_or_dir: str | Path, settings: Settings) -> Bundle:
    """A shipped bundle, or the one in a folder. The current folder may hold samples, so names come first."""
    if str(name_or_dir) == "starter":
        return Bundle.read(SHIPPED / "starter")
    if str(name_or_dir) == "default":
        return read_default(SHIPPED, EMBER2024.obtain(settings))
    folder = Path(name_or_dir).expanduser()
    if not name_or_dir or not (folder / MANIFEST).is_file():
        raise BundleError(
            f"There is no bundle '{name_or_dir}'. Name {' or '.join(NAMES)}, or a folder with a {MANIFEST}."
        )
    return Bundle.read(folder)


def load_or_starter(name_or_dir: str | Path, settings: Settings) -> tuple[Bundle, str | None]:
    """That bundle; or, when the published model cannot be had, the starter and a message that says so."""
    try:
        return load_bundle(name_or_dir, settings), None
    except ModelUnavailableError as error:
        notice = f"{error} The much weaker starter bundle stands in; `--bundle starter` accepts it."
        return load_bundle("starter", settings), notice


def read_default(shipped: Path, published: Path) -> Bundle:
    """The default bundle holds no model of its own: it joins the published one with the starter's."""
    borrowed = {path.name: path for path in (shipped / "starter").iterdir() if path.name != CARD}
    return Bundle.read(shipped / "default", borrowed | {EMBER2024.file: published})
