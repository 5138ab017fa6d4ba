"""`Scanner`: the pipeline, put together for use inside one's own program."""

from typing import TYPE_CHECKING

from ensemble.evidence.pool import Pool
from ensemble.samples import StrPath
from ensemble.scanning import Scanning
from ensemble.settings import Settings

if TYPE_CHECKING:
    from ensemble.bundle.manifest import Bundle
    from ensemble.scanner import Pipeline


class Scanner(Scanning["Pipeline"]):
    """Scans in this process and its workers. Close it, or use it in a `with` block, to end them.

    `bundle` is a name or a folder, and the one in the settings by default. With `remember=False` the store
    is neither read nor written, so no list or label applies. `expect`, a number of files, lets that many
    workers start at once.
    """

    def __init__(
        self,
        bundle: "StrPath | Bundle | None" = None,
        *,
        settings: Settings | None = None,
        remember: bool = True,
        expect: int = 1,
    ) -> None:
        settings = settings or Settings.load()
        pool = Pool(settings)
        pool.start(expect)  # they load the parsers while this process loads the models
        try:
            super().__init__(_pipeline(settings, bundle or settings.bundle, pool, remember))
        except BaseException:
            pool.close()
            raise


def _pipeline(settings: Settings, wanted: "StrPath | Bundle", pool: Pool, remember: bool) -> "Pipeline":
    from ensemble.bundle.catalog import load_or_starter
    from ensemble.bundle.manifest import Bundle
    from ensemble.bundle.seating import seat
    from ensemble.scanner import Pipeline

    bundle, notice = (wanted, None) if isinstance(wanted, Bundle) else load_or_starter(str(wanted), settings)
    pipeline = Pipeline(settings, bundle, seat(bundle, settings), pool)
    pipeline.notice = notice
    return pipeline
