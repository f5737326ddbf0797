"""Shared benchmark utilities: the result type, timers, and the peers' virtual environments."""

import json
import shutil
import statistics
import subprocess
import sys
import time
import timeit
import venv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

ROOT = Path(__file__).resolve().parents[1]

# SCOPE-RL requires d3rlpy, which pins Gymnasium to a version that EduPlanner cannot use.
PEER_REQUIREMENTS = {
    "scope-rl": ("torch==2.13.0", "scope-rl==0.2.1", "d3rlpy==2.8.1"),
    "fast-ticc": ("fast-ticc==1.1.0",),
    "econml": ("econml==0.17.1",),
}


@dataclass(frozen=True)
class Comparison:
    """Timings of one workload, run by EduPlanner and by a peer on the same input.

    Attributes:
        workload: Description of the task.
        peer: Name of the peer.
        our_seconds: Time for EduPlanner. For a throughput, the seconds per item.
        peer_seconds: Time for the peer.
        target: Target speedup, if any.
        quality: Result quality of each side, such as "error 0.01 against 0.03".
    """

    workload: str
    peer: str
    our_seconds: float
    peer_seconds: float
    target: float | None = None
    quality: str = ""

    @property
    def speedup(self) -> float:
        """The peer's time divided by ours."""
        return self.peer_seconds / self.our_seconds


def measure_seconds(
    function: Callable[[], Result],
    *,
    repeats: int = 1,
    clock: Callable[[], float] = time.process_time,
) -> tuple[float, Result]:
    """Time a function.

    Args:
        function: Called without arguments.
        repeats: Number of calls.
        clock: The timer. The default is this process's CPU time.

    Returns:
        The median seconds, and the result of the last call.
    """
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = function()
        seconds.append(clock() - start)
    return statistics.median(seconds), result


def measure_seconds_per_call(function: Callable[[], object], *, repeats: int = 5) -> float:
    """Time a function that is too fast to measure in a single call.

    Args:
        function: Called without arguments.
        repeats: Number of timed loops.

    Returns:
        The median CPU seconds per call.
    """
    timer = timeit.Timer(function, timer=time.process_time)
    call_count, _ = timer.autorange()
    return statistics.median(timer.repeat(repeats, call_count)) / call_count


def ensure_peer_interpreter(peer: str) -> Path:
    """Return the interpreter of `peer`'s virtual environment, creating it on first use."""
    directory = ROOT / ".peers" / peer
    python = directory / "bin" / "python"
    if not directory.exists():
        print(f"Installing {peer} into {directory}", file=sys.stderr)
        try:
            venv.create(directory, with_pip=True)
            install_command = [python, "-m", "pip", "install", "--quiet", *PEER_REQUIREMENTS[peer]]
            subprocess.run(install_command, check=True, stdout=sys.stderr)
        except BaseException:
            shutil.rmtree(directory)  # Otherwise the next run would reuse a partial install.
            raise
    return python


def run_peer(peer: str, script: str | Path, *arguments: object) -> dict[str, Any]:
    """Run a script of benchmarks/peers in a peer's virtual environment.

    Args:
        peer: A key of `PEER_REQUIREMENTS`.
        script: File name of the script, which times itself.
        *arguments: Its command-line arguments.

    Returns:
        The JSON object on the last line of its standard output.
    """
    command = [
        ensure_peer_interpreter(peer),
        ROOT / "benchmarks" / "peers" / script,
        *map(str, arguments),
    ]
    return run_json_command(command)


def run_json_command(command: Sequence[str | Path]) -> dict[str, Any]:
    """Run `command`, and return the JSON object on the last line of its standard output."""
    process = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(process.stdout.splitlines()[-1])
