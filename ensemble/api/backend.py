"""All that a running service holds."""

from typing import Annotated

from fastapi import Depends, Request

from ensemble.api.admission import Admission
from ensemble.api.key import service_key
from ensemble.scanner import Pipeline


class Backend:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.settings = pipeline.settings
        self.key = service_key(self.settings)
        self.admission = Admission(self.settings)

    async def close(self) -> None:
        await self.pipeline.close()


async def _backend(request: Request) -> Backend:
    backend: Backend = request.state.backend  # the guard puts it there
    return backend


CurrentBackend = Annotated[Backend, Depends(_backend)]
