"""Durable assignments per second over HTTP, against a plain FastAPI route."""

import asyncio
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import uvloop

from benchmarks.harness import ROOT, Comparison
from benchmarks.traffic import (
    CLIENT_COUNT,
    EVALUATE_PATH,
    SERVE_COMMAND,
    encode_request,
    fit_benchmark_plan,
    sample_initial_observations,
    send_request,
    start_process,
)

STUDENT_COUNT, WARM_UP_COUNT, ROUND_COUNT = 6000, 500, 3
PEER_COMMAND = [sys.executable, ROOT / "benchmarks" / "peers" / "plain_fastapi.py"]


async def generate_load(port: int, messages: list[bytes]) -> tuple[float, float, float]:
    """Send all requests from `CLIENT_COUNT` concurrent connections.

    Args:
        port: The server's loopback port.
        messages: Encoded HTTP requests.

    Returns:
        Seconds per request, 99th percentile latency, and the clients' CPU utilization.
    """
    pending, latencies = iter(messages), []

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for message in pending:
            send_time = time.perf_counter()
            await send_request(reader, writer, message)
            latencies.append(time.perf_counter() - send_time)
        writer.close()

    start, cpu_start = time.perf_counter(), time.process_time()
    await asyncio.gather(*(run_client() for _ in range(CLIENT_COUNT)))
    seconds = time.perf_counter() - start
    return (
        seconds / len(messages),
        np.percentile(latencies, 99),
        (time.process_time() - cpu_start) / seconds,
    )


def measure_server(command: list[str | Path], messages: list[bytes]) -> tuple[float, float, float]:
    """Start `command`, warm it up, and return `generate_load`'s metrics on the other `messages`."""
    with start_process(*command) as port:
        uvloop.run(generate_load(port, messages[:WARM_UP_COUNT]))
        return uvloop.run(generate_load(port, messages[WARM_UP_COUNT:]))


def run_benchmark() -> list[Comparison]:
    """Return one comparison per route style, from the medians over rounds."""
    messages = [
        encode_request(EVALUATE_PATH, {"context": {"targetingKey": f"s{index}", **observation}})
        for index, observation in enumerate(
            sample_initial_observations(WARM_UP_COUNT + STUDENT_COUNT)
        )
    ]
    # Use the repository's disk: the system's temporary directory may be in memory, with no fsync.
    with TemporaryDirectory(dir=ROOT, prefix=".bench-") as directory:
        fit_benchmark_plan().save(plan_path := Path(directory, "plan.zip"))
        rounds = [
            [
                measure_server(
                    [
                        *SERVE_COMMAND,
                        plan_path,
                        "--port=0",
                        f"--db={directory}/ours-{round_index}.db",
                    ],
                    messages,
                ),
                measure_server(
                    [*PEER_COMMAND, f"{directory}/def-{round_index}.db", "def"], messages
                ),
                measure_server(
                    [*PEER_COMMAND, f"{directory}/async-{round_index}.db", "async"], messages
                ),
            ]
            for round_index in range(ROUND_COUNT)
        ]
    our_result, *peer_results = np.median(rounds, axis=0).tolist()
    return [
        Comparison(
            workload=f"Durable assignments over HTTP, {CLIENT_COUNT} clients",
            peer=f"FastAPI `{style}` route, a commit each",
            our_seconds=our_result[0],
            peer_seconds=peer_result[0],
            target=2,
            quality=(
                f"{1 / our_result[0]:,.0f} against {1 / peer_result[0]:,.0f} a second; "
                f"99th percentile {1000 * our_result[1]:.0f} "
                f"against {1000 * peer_result[1]:.0f} ms; "
                f"the clients used {our_result[2]:.0%} of a core"
            ),
        )
        for style, peer_result in zip(("def", "async def"), peer_results, strict=True)
    ]
