"""Resumable parallel execution of tasks, in local processes or on a Dask cluster."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import joblib
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from planner_plugin.parallel import connect_to_cluster
from policies.io.atomic import write_atomically

Key = TypeVar("Key", bound=Hashable)
ResultStream = Generator[tuple[str, str], None, None]  # A task's digest, and its result as JSON.

FORMAT_VERSION = 1
SOURCE_PACKAGES = ("its_env", "policies", "planner_plugin", "simulations")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_tasks(
    function: Callable[..., Any],
    tasks: Mapping[Key, tuple],
    *,
    folder: str | Path,
    cluster: str | None = None,
    jobs: int = -1,
    description: str = "Tasks",
) -> dict[Key, Any]:
    """Call `function(*arguments)` for each task that has no saved result yet.

    Results are saved as they complete, under a digest of the function's name, its arguments,
    EduPlanner's version and the source code, so a change to any of these recomputes them. Each task
    is single-threaded, so results do not depend on the worker count.

    Args:
        function: A module-level function that returns JSON-serializable or NumPy values.
        tasks: Each task's arguments, seed included. Pass contents, such as a loaded `Classroom`,
            and not a path, whose file may change or be inaccessible to a worker.
        folder: The directory of saved results. Only this process reads and writes it.
        cluster: The address of a Dask scheduler. If None, tasks run locally.
        jobs: The number of local processes; -1 is one per core.
        description: The label of the progress output on stderr.

    Returns:
        Each task's result as deserialized from JSON, in the order of `tasks`.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as directory:
        ...     run_tasks(pow, {"square": (3, 2), "cube": (3, 3)}, folder=directory, jobs=1)
        {'square': 9, 'cube': 27}
    """
    if jobs == 0:
        raise ValueError("jobs is 0. Pass a process count, or -1 for one process per core.")
    output_directory = Path(folder)
    output_directory.mkdir(parents=True, exist_ok=True)
    code_identity = (
        version("eduplanner"),
        function.__module__,
        function.__qualname__,
        _hash_source(function),
    )
    digests = {key: joblib.hash((code_identity, task)) for key, task in tasks.items()}
    paths = {digest: output_directory / f"{digest}.json" for digest in digests.values()}
    pending_tasks = {digests[key]: tasks[key] for key in tasks if not paths[digests[key]].exists()}

    if pending_tasks:
        results = (
            _run_on_cluster(function, pending_tasks, cluster)
            if cluster
            else _run_locally(function, pending_tasks, jobs)
        )
        with closing(results), _track_progress(description, len(paths)) as report_progress:
            report_progress(len(paths) - len(pending_tasks))
            for completed_count, (digest, text) in enumerate(
                results, len(paths) - len(pending_tasks) + 1
            ):
                with write_atomically(paths[digest]) as temporary_path:
                    temporary_path.write_text(text, encoding="utf-8")
                report_progress(completed_count)
    return {key: _read_result(paths[digest]) for key, digest in digests.items()}


def _hash_source(function: Callable[..., Any]) -> str:
    """Hash the source of `SOURCE_PACKAGES` and of the module and package defining `function`."""
    module = inspect.getmodule(function)
    paths = [Path(getattr(module, "__file__", None) or "")]  # A notebook or builtin has no file.
    user_package = (getattr(module, "__package__", None) or "").partition(".")[0]
    for package in sorted({*SOURCE_PACKAGES, user_package} - {""}):
        for directory in getattr(find_spec(package), "submodule_search_locations", ()):
            paths += sorted(Path(directory).rglob("*.py"))
    return joblib.hash([path.read_bytes() for path in paths if path.is_file()])


def _run_locally(
    function: Callable[..., Any], tasks: Mapping[str, tuple], jobs: int
) -> ResultStream:
    """Run `tasks` in `jobs` processes and yield their results in completion order."""
    parallel = joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")
    yield from parallel(joblib.delayed(_run_task)(function, *task) for task in tasks.items())


def _run_on_cluster(
    function: Callable[..., Any], tasks: Mapping[str, tuple], address: str
) -> ResultStream:
    """Submit to Dask directly: joblib's backend scatters arguments, lost if a worker fails."""
    from distributed import as_completed

    with connect_to_cluster(address) as client:
        futures = [client.submit(_run_task, function, *task, pure=False) for task in tasks.items()]
        for future in as_completed(futures, loop=client.loop):
            yield future.result()


def _run_task(function: Callable[..., Any], digest: str, arguments: tuple) -> tuple[str, str]:
    """Run one task single-threaded and return `digest` and the result as versioned JSON."""
    with _limit_to_one_thread():
        payload = {"version": FORMAT_VERSION, "result": function(*arguments)}
    return digest, json.dumps(payload, default=lambda array: array.tolist())


def _read_result(path: Path) -> Any:
    """Read a saved result. Raise ValueError if it is corrupt or has another format version."""
    try:
        payload = json.loads(path.read_bytes())
        format_version, result = payload["version"], payload["result"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged. Delete it, and its task will run again.") from None
    if format_version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has version {format_version!r}, not {FORMAT_VERSION}. Upgrade EduPlanner."
        )
    return result


@contextmanager
def _limit_to_one_thread() -> Iterator[None]:
    """Limit loaded numerical libraries directly, and later imports by `THREAD_VARIABLES`."""
    with ExitStack() as exit_stack:
        for name in THREAD_VARIABLES:
            if name in os.environ:
                exit_stack.callback(os.environ.update, {name: os.environ[name]})
            else:
                exit_stack.callback(os.environ.pop, name, None)
            os.environ[name] = "1"
        if torch := sys.modules.get("torch"):
            exit_stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        with threadpool_limits(1):
            yield


@contextmanager
def _track_progress(description: str, task_count: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback for the completed count: a bar on a terminal, otherwise up to 20 lines."""

    def log_progress(completed_count: int) -> None:
        if completed_count * 20 // task_count > (completed_count - 1) * 20 // task_count:
            print(f"{description}: {completed_count} of {task_count}", file=sys.stderr, flush=True)

    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True)) as progress_bar:
            task_id = progress_bar.add_task(description, total=task_count)
            yield lambda completed_count: progress_bar.update(task_id, completed=completed_count)
    else:
        yield log_progress
