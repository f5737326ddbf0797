"""Shared utilities of the HTTP benchmarks: server processes and a low-overhead client."""

import asyncio
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from its_env import FEATURE_NAMES
from planner_plugin import EduPlanner, Plan
from planner_plugin.serving.http.app import FLAGS_PATH
from planner_plugin.serving.http.schemas import FLAG_KEY
from simulations.closed_loop import CANDIDATES
from simulations.semester import enroll_cohort, simulate

CLIENT_COUNT = 32
EVALUATE_PATH = f"{FLAGS_PATH}/{FLAG_KEY}"
SERVE_COMMAND = [sys.executable, "-m", "eduplanner", "serve"]


def fit_benchmark_plan(student_count: int = 1148, seed: int = 0) -> Plan:
    """Fit a plan on a simulated history of `student_count` students."""
    return EduPlanner(CANDIDATES, baseline="expert").fit(simulate(student_count, seed=seed))


def sample_initial_observations(student_count: int) -> list[dict[str, float]]:
    """Return the initial features, by name, of `student_count` simulated students."""
    observations = enroll_cohort(student_count, "default", seed=99).observe().tolist()
    return [dict(zip(FEATURE_NAMES, row, strict=True)) for row in observations]


@contextmanager
def start_process(*command: str | Path) -> Iterator[int]:
    """Start the server `command`, yield the loopback port that it prints, and kill it on exit."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            stderr_text = ""
            while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", stderr_text)):
                if not (line := server.stderr.readline()):
                    raise OSError(f"The server did not start:\n{stderr_text}")
                stderr_text += line
            yield int(address[1])
        finally:
            server.kill()


def encode_request(path: str, body: dict[str, Any]) -> bytes:
    """Encode an HTTP/1.1 POST to `path` with `body` as JSON."""
    content = json.dumps(body).encode()
    headers = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    return f"{headers}Content-Length: {len(content)}\r\n\r\n".encode() + content


async def send_request(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, message: bytes
) -> bytes:
    """Send a request on an open connection. Raise RuntimeError unless the status is 200.

    Args:
        reader: The connection's input stream.
        writer: The connection's output stream.
        message: The result of `encode_request`.

    Returns:
        The response body.
    """
    writer.write(message)
    headers = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
    if not headers.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"Expected HTTP 200, got {headers!r} {body!r}")
    return body
