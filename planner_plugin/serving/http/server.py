"""Socket setup and the Uvicorn server."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 1 << 16


class BufferedTransport:
    """Joins the writes of one event loop iteration into one.

    Uvicorn writes a response's headers and body separately, and each write costs a system call
    and a TCP segment.

    Args:
        transport: The connection's transport, which serves every other method.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._chunks: list[bytes] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        """Queue `data` for the next iteration."""
        if not self._chunks:
            self._loop.call_soon(self._flush_chunks)
        self._chunks.append(data)

    def close(self) -> None:
        """Write the queued data, and close the connection."""
        self._flush_chunks()
        self._transport.close()

    def _flush_chunks(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._chunks))
        self._chunks.clear()


class ProtocolSelector(asyncio.Protocol):
    """Selects a connection's HTTP parser from the headers of its first request.

    httptools is faster, but drops the body of a request with an Upgrade header. Java's default
    HttpClient sends `Upgrade: h2c`, so such connections go to h11, which ignores the header.

    Args:
        **arguments: Uvicorn's arguments for a protocol.
    """

    def __init__(self, **arguments: Any) -> None:
        self._arguments, self._buffer = arguments, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        headers, terminator, _ = self._buffer.partition(b"\r\n\r\n")
        if terminator or len(headers) > MAX_HEADER_BYTES:
            is_upgrade = b"\nupgrade:" in headers.lower()
            protocol = (H11Protocol if is_upgrade else HttpToolsProtocol)(**self._arguments)
            self._transport.set_protocol(protocol)
            protocol.connection_made(cast(asyncio.Transport, BufferedTransport(self._transport)))
            protocol.data_received(self._buffer)


def open_socket(host: str, port: int) -> socket.socket:
    """Bind a listening TCP socket. Connections queue in its backlog until the server runs.

    Args:
        host: Host name, or IPv4 or IPv6 address.
        port: Port number, or 0 for any free port.

    Returns:
        The socket, with TCP_NODELAY set.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of the bound socket `listener`."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    """Create a Uvicorn server for `app`, without access logs or WebSockets."""
    # At the level "warning", Uvicorn logs two lines for each request with an Upgrade header.
    config = uvicorn.Config(
        app, http=ProtocolSelector, log_level="error", access_log=False, ws="none"
    )
    return uvicorn.Server(config)


@contextmanager
def serve_in_background(app: FastAPI) -> Iterator[str]:
    """Run a server in a thread, on a free loopback port, until the context exits.

    Args:
        app: The application to serve.

    Yields:
        The base URL.
    """
    server = create_server(app)
    with open_socket("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield format_url(listener)
        finally:
            server.should_exit = True
            thread.join()
