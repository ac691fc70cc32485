"""Every failure is answered as {"error": {"code", "message"}}."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from flopwatch.core.errors import FlopwatchError
from flopwatch.schemas import Failure

RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is at fault; the message says how."},
    "5XX": {"model": Failure, "description": "The server or its database failed."},
}


def failure(status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps({"error": {"code": code, "message": message}})
    return Response(body, status, headers, media_type="application/json")


def install(app: FastAPI) -> None:
    @app.exception_handler(FlopwatchError)
    async def known(request: Request, error: FlopwatchError) -> Response:
        return failure(error.http_status, error.code, error.message)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        faults = [
            f"{'.'.join(map(str, each['loc'][1:])) or 'body'}: {each['msg']}" for each in error.errors()
        ]
        return failure(422, "bad_input", "; ".join(faults[:5]))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        return failure(error.status_code, code, str(error.detail), error.headers)

    @app.exception_handler(Exception)
    async def unexpected(request: Request, error: Exception) -> Response:
        return failure(500, "internal", "the server failed; its log has the cause")
