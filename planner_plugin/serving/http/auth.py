"""Access control: token authentication, and checks of the Origin and Host headers."""

import hmac
import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from planner_plugin.serving.http.schemas import Failure

PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")
TOKEN_PATTERN = re.compile(r"[!-~]{16,}")
ORIGIN_PATTERN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]+")


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. DNS is mutable, so is not used."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def check_access(host: str, token: str | None, origins: Sequence[str]) -> None:
    """Reject settings that would expose student records. Call it before binding a socket.

    Args:
        host: The address to bind.
        token: The bearer token, or None for no authentication.
        origins: The allowed browser origins.

    Raises:
        ValueError: If a non-loopback `host` has no `token`, or `token` or an origin is malformed.
    """
    hint = "Set EDUPLANNER_TOKEN to 16 or more random ASCII characters, without spaces."
    if token is None and not is_loopback(host):
        raise ValueError(f"Host {host!r} is not loopback, so the service needs a token. {hint}")
    if token is not None and not TOKEN_PATTERN.fullmatch(token):
        raise ValueError(f"The token is too short or is not a valid header value. {hint}")
    for origin in origins:
        if not ORIGIN_PATTERN.fullmatch(origin):
            raise ValueError(
                f"--origin {origin!r} is not an origin. Use lower case and no "
                "path or wildcard, such as https://tutor.example.edu."
            )


def make_error_response(status_code: int, error_code: str, details: str, **fields: str) -> Response:
    """Build an error response in the OFREP format, which every route uses.

    Args:
        status_code: HTTP status code.
        error_code: Value of `errorCode`.
        details: Value of `errorDetails`.
        **fields: Other fields of `Failure`, such as `key`.

    Returns:
        The JSON response, with a WWW-Authenticate header for status 401.
    """
    body = Failure(errorCode=error_code, errorDetails=details, **fields).model_dump_json()
    challenge = {"WWW-Authenticate": "Bearer"} if status_code == 401 else None
    return Response(body, status_code, challenge, "application/json")


class AuthMiddleware:
    """ASGI middleware that rejects a request with a disallowed origin or host, or a wrong token.

    CORS alone is insufficient: a browser sends a simple cross-origin POST and only hides the
    response. Without a token, the Host header must be loopback, to prevent DNS rebinding.

    Args:
        app: The wrapped application.
        token: The required token, or None to accept only loopback Host headers.
        origins: The allowed origins, besides the service's own.
    """

    def __init__(self, app: ASGIApp, token: str | None, origins: Sequence[str]) -> None:
        self.app, self.token, self.origins = app, token, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error_response = self.check_request(scope) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive, send)

    def check_request(self, scope: Scope) -> Response | None:
        """Return the error response for the HTTP request in `scope`, or None if it is allowed."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if origin is not None and origin not in (*self.origins, f"{scope['scheme']}://{host}"):
            return make_error_response(
                403, "GENERAL", "This origin is not listed. Add it with --origin."
            )
        if self.token is None:
            if not is_loopback_host_header(host):
                return make_error_response(
                    403, "GENERAL", "Without a token, call 127.0.0.1 or localhost."
                )
        elif scope["path"] not in PUBLIC_PATHS:
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            request_token = bearer if scheme.lower() == "bearer" else headers.get("x-api-key", "")
            if not hmac.compare_digest(request_token.encode(), self.token.encode()):
                return make_error_response(
                    401, "GENERAL", "Send the header Authorization: Bearer TOKEN."
                )
        return None


@lru_cache(maxsize=16)
def is_loopback_host_header(host_header: str) -> bool:
    """Return whether `host_header`, without its port and IPv6 brackets, is loopback."""
    return is_loopback(re.sub(r":\d+$", "", host_header).strip("[]"))
