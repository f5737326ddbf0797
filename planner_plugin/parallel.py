"""Parallel execution of folds, resamples and batches, through joblib."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def use_workers(jobs: int = -1, cluster: str | None = None) -> Iterator[None]:
    """Fit, evaluate and train in parallel until exit. No result depends on the workers.

    Args:
        jobs: The number of local threads, which share the log's memory; -1 is one per core.
        cluster: The address of a Dask scheduler, whose workers replace the threads.

    Examples:
        >>> with use_workers(jobs=2):
        ...     map_tasks(abs, [-1, 2, -3])
        [1, 2, 3]
    """
    if jobs == 0:
        raise ValueError("jobs is 0. Pass a worker count, or -1 for one worker per core.")
    if not cluster:
        with joblib.parallel_config("threading", n_jobs=jobs):
            yield
        return
    with (
        connect_to_cluster(cluster) as client,
        joblib.parallel_config("dask", n_jobs=-1, client=client),
    ):
        yield


def connect_to_cluster(address: str) -> "Client":
    """Return a client of the Dask scheduler at `address`. Raise OSError if it does not answer."""
    if not re.search(r":\d+/?$", address):
        raise ValueError(
            f"cluster is {address!r}, which is not a Dask scheduler's address, such as "
            "tcp://HOST:8786. To name a log's column of classes, use --column cluster=HEADER."
        )
    from distributed import Client

    return Client(address, set_as_default=False)


def map_tasks(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each of `items`, in order. Without `use_workers`, one at a time."""
    parallel = joblib.Parallel(batch_size=1, pre_dispatch="n_jobs")
    with limit_blas_threads():  # Or the first thread to finish would lift the others' limit.
        return parallel(joblib.delayed(_run_task)(function, item) for item in items)


def get_worker_count() -> int:
    """Return the number of tasks that `map_tasks` runs at once."""
    return joblib.effective_n_jobs(None)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Give BLAS one thread until exit.

    Its rounding then does not depend on the core count, and its idle threads do not spin while
    the workers need the cores.
    """
    with _get_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _run_task(function: Callable[[Item], Result], item: Item) -> Result:
    with limit_blas_threads(), joblib.parallel_config("sequential"):
        return function(item)
