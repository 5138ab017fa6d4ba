"""Every exception that Maljury raises on purpose. Its message is written for the user."""


class MaljuryError(Exception):
    """The base of them all. `code` is the stable name that reports and HTTP errors carry."""

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class SampleError(MaljuryError):
    """One file cannot be scanned. The pipeline turns this into a report with the status `error`."""

    code = "malformed"


class InputError(MaljuryError):
    """A table, list, report or argument that the user supplied is not usable."""

    code = "bad_input"


class SettingsError(MaljuryError):
    code = "bad_settings"


class BundleError(MaljuryError):
    """A bundle is missing, damaged or of an unknown format."""

    code = "bad_bundle"


class ModelUnavailableError(BundleError):
    """A published model is neither on disk nor reachable."""

    code = "model_unavailable"


class StoreError(MaljuryError):
    """The database cannot be read or written."""

    code = "store_unavailable"


class ServiceError(MaljuryError):
    """The service could not be reached, or it refused a request."""

    code = "unreachable"
