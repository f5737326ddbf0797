"""Run benchmarks on one thread, and print each speedup with its target."""

import argparse
import os
import platform
from importlib import import_module

from benchmarks.harness import Comparison
from eduplanner.output import print_diagnostic, print_result, print_table

BENCHMARKS = (
    *("fit", "policy_learning", "ticc", "estimators", "fqe", "vector_env", "dqn_training"),
    *("startup", "service", "durability", "guardrail", "export", "large_logs"),
)
HEADERS = ("Work", "Beside", "Ours", "Theirs", "Faster", "Target", "Quality")
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def format_duration(seconds: float) -> str:
    """Format `seconds` in µs, ms or s."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:,.2f} s"


def format_row(comparison: Comparison) -> list[str]:
    """Format `comparison` as one table row, in the order of `HEADERS`."""
    status = "met" if comparison.target and comparison.speedup >= comparison.target else "MISSED"
    target = f"{comparison.target:g}x, {status}" if comparison.target else ""
    times = [
        format_duration(comparison.our_seconds),
        format_duration(comparison.peer_seconds),
        f"{comparison.speedup:,.1f}x",
    ]
    return [comparison.workload, comparison.peer, *times, target, comparison.quality]


def main() -> None:
    """Run the benchmarks named on the command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"unknown benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")

    # Set before NumPy is imported. The peers inherit it.
    os.environ.update(dict.fromkeys(THREAD_COUNT_VARIABLES, "1"))
    print_result(
        f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    )
    for name in names:
        print_diagnostic(f"Running {name}...")
        # A benchmark that prints its own table returns no comparisons.
        if comparisons := import_module(f"benchmarks.{name}").run_benchmark():
            print_result("")
            print_table(HEADERS, map(format_row, comparisons))


if __name__ == "__main__":
    main()
