"""The routes under `/v1`."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ensemble.api import files, lists, scan
from ensemble.api.problems import response_for
from ensemble.errors import MaljuryError


def create_app() -> FastAPI:
    app = FastAPI(title="Maljury", openapi_url=None)  # BentoML serves the document, at /docs.json
    for routes in (scan, files, lists):
        app.include_router(routes.router)
    for kind in (HTTPException, RequestValidationError, ClientDisconnect, MaljuryError, OSError, Exception):
        app.add_exception_handler(kind, _answer)
    return app


async def _answer(request: Request, error: Exception) -> Response:
    return response_for(error)
