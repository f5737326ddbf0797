"""Parsing of request bodies, and conversion of results and exceptions to HTTP responses."""

import hashlib
import logging
import traceback
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from planner_plugin.serving.http.auth import make_error_response
from planner_plugin.serving.http.schemas import FLAG_KEY, BulkEvaluation
from planner_plugin.serving.storage.records import Conflict, NotEnrolled, StoreError

MAX_BODY_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class TargetingKeyMissingError(ValueError):
    """The evaluation context has no `targetingKey`, which is the student id."""


ERROR_CODES: dict[type[ValueError], tuple[int, str]] = {
    TargetingKeyMissingError: (400, "TARGETING_KEY_MISSING"),
    NotEnrolled: (404, "NOT_ENROLLED"),
    Conflict: (409, "CONFLICT"),
}


class JsonRoute(APIRoute):
    """A route whose coroutine takes a model named `body`, or nothing, and returns a model.

    FastAPI still generates its OpenAPI schema, but pydantic parses the bytes directly, which is
    several times faster. Errors use the OFREP format: FastAPI's status 422 breaks OFREP clients.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the coroutine function that serves a request to this route."""
        model = get_type_hints(self.endpoint).get("body")

        async def handle_request(request: Request) -> Response:
            try:
                body = [model.model_validate_json(await read_body(request))] if model else []
                result = await self.endpoint(*body)
            except ValidationError as error:
                return make_validation_error_response(error)
            except ValueError as error:
                return make_error_response(
                    *ERROR_CODES.get(type(error), (400, "INVALID_CONTEXT")), str(error)
                )
            except ClientDisconnect:
                return make_error_response(400, "PARSE_ERROR", "The request body was truncated.")
            except StoreError as error:
                logger.error("%s", error)
                # OFREP defines only 500; health checks expect 503.
                status_code = 500 if model else 503
                return make_error_response(
                    status_code, "GENERAL", "The store is unavailable. Try again."
                )
            except HTTPException as error:
                return await handle_http_exception(request, error)
            except Exception as error:
                log_without_message(error)
                return make_error_response(500, "GENERAL", "Internal error. See the service's log.")
            response = Response(result.model_dump_json(), media_type="application/json")
            return add_etag(request, response) if isinstance(result, BulkEvaluation) else response

        return handle_request


class DirectDispatchMiddleware:
    """ASGI middleware that calls the handler of a `JsonRoute`, bypassing FastAPI's router.

    The router and its dependency scopes, which these routes do not use, are a large part of the
    time of a request.

    Args:
        app: Serves every other request.
        routes: The application's routes.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self.app = app
        self._targets = {
            (method, route.path): (route, route.get_route_handler())
            for route in routes
            if isinstance(route, JsonRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and (key := (scope["method"], scope["path"])) in self._targets:
            scope["route"], handle_request = self._targets[key]
            app = await handle_request(Request(scope, receive))
        await app(scope, receive, send)


def log_without_message(error: Exception) -> None:
    """Log the type and stack of `error`. Its message could quote a student's data."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    logger.error("Unexpected %s at:\n%s", type(error).__name__, stack.rstrip())


def add_etag(request: Request, response: Response) -> Response:
    """Tag `response` with the hash of its body, or return 304 if the client already has it."""
    etag = f'"{hashlib.sha256(response.body).hexdigest()[:32]}"'
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": etag})
    response.headers["ETag"] = etag
    return response


async def read_body(request: Request) -> bytes:
    """Read up to `MAX_BODY_BYTES`, counting while streaming: a chunked body declares no length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is larger than {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


def make_validation_error_response(error: ValidationError) -> Response:
    """Build a status 400 response that names the first invalid field in `error`."""
    first_error = error.errors(include_input=False)[0]
    location = ".".join(map(str, first_error["loc"]))
    error_code = "INVALID_CONTEXT" if location else "PARSE_ERROR"
    return make_error_response(
        400, error_code, f"{location or 'The body':.200}: {first_error['msg']}."
    )


async def handle_http_exception(request: Request, error: Any) -> Response:
    """Build the response for an unknown path or method, or an oversized body."""
    prefix, _, key = request.scope["path"].partition("/evaluate/flags/")
    if error.status_code == 404 and prefix == "/ofrep/v1":
        return make_error_response(404, "FLAG_NOT_FOUND", f"The only flag is {FLAG_KEY}.", key=key)
    response = make_error_response(error.status_code, "GENERAL", error.detail)
    response.headers.update(error.headers or {})
    return response
