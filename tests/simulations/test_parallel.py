import importlib
import json
import os
import signal
import sys
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from its_env import load_classroom
from simulations import parallel
from simulations.parallel import run_tasks


def make_task_function():
    """Return a local function, which is pickled by value: workers cannot import a test module."""

    def compute_mean_gain(classroom, seed):
        from simulations.semester import simulate

        return {"gain": simulate(30, classroom=classroom, seed=seed).returns().mean()}

    return compute_mean_gain


def compute_square(number, call_log):
    with call_log.open("a") as file:
        file.write(f"{number}\n")
    if (call_log.parent / f"fail-{number}").exists():
        raise RuntimeError("interrupted")
    return np.array([number**2])


def test_run_tasks_resumes_after_failure(tmp_path):
    call_log, failure_marker = tmp_path / "calls.log", tmp_path / "fail-3"
    tasks = {("n", number): (number, call_log) for number in range(5)}
    failure_marker.touch()
    with pytest.raises(RuntimeError, match="interrupted"):
        run_tasks(compute_square, tasks, folder=tmp_path / "out", jobs=1)
    failure_marker.unlink()

    results = run_tasks(compute_square, tasks, folder=tmp_path / "out", jobs=1)

    assert list(results.items()) == [(("n", number), [number**2]) for number in range(5)]
    assert call_log.read_text().split() == ["0", "1", "2", "3", "3", "4"]


def test_run_tasks_recomputes_for_different_function_or_arguments(tmp_path):
    assert run_tasks(pow, {"key": (2, 3)}, folder=tmp_path, jobs=1) == {"key": 8}
    assert run_tasks(pow, {"key": (2, 4)}, folder=tmp_path, jobs=1) == {"key": 16}
    assert run_tasks(max, {"key": (2, 4)}, folder=tmp_path, jobs=1) == {"key": 4}


@pytest.mark.parametrize("edited_file", ["study/task.py", "study/helper.py", "library/model.py"])
def test_run_tasks_recomputes_after_source_edit(tmp_path, monkeypatch, request, edited_file):
    for name in ("study/__init__.py", "study/helper.py", "library/model.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "study/task.py").write_text(
        "calls = []\ndef count_calls():\n    calls.append(1)\n    return len(calls)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(parallel, "SOURCE_PACKAGES", ("library",))
    count_calls = importlib.import_module("study.task").count_calls
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in ("study", "study.task")])

    def run_study():
        return run_tasks(count_calls, {0: ()}, folder=tmp_path / "out", jobs=1)[0]

    assert [run_study(), run_study()] == [1, 1]
    with (tmp_path / edited_file).open("a") as file:
        file.write("SCALE = 2\n")
    assert [run_study(), run_study()] == [2, 2]


@pytest.mark.parametrize(
    ("text", "message"), [("{", "damaged"), (json.dumps({"version": 2, "result": 1}), "version 2")]
)
def test_run_tasks_rejects_corrupt_or_newer_result(tmp_path, text, message):
    run_tasks(pow, {0: (2, 3)}, folder=tmp_path, jobs=1)
    next(tmp_path.iterdir()).write_text(text)
    with pytest.raises(ValueError, match=message):
        run_tasks(pow, {0: (2, 3)}, folder=tmp_path, jobs=1)


def get_thread_limits():
    return [max(pool["num_threads"] for pool in threadpool_info()), os.environ["OMP_NUM_THREADS"]]


def test_run_tasks_limits_threads_and_restores_caller_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2):
        assert run_tasks(get_thread_limits, {0: ()}, folder=tmp_path, jobs=1) == {0: [1, "1"]}
        assert get_thread_limits() == [2, "2"]


def test_run_tasks_results_are_independent_of_process_count(tmp_path):
    tasks = {seed: (load_classroom("trait"), seed) for seed in range(4)}
    serial_results = run_tasks(make_task_function(), tasks, folder=tmp_path / "one", jobs=1)
    assert run_tasks(make_task_function(), tasks, folder=tmp_path / "two", jobs=2) == serial_results
    assert len({result["gain"] for result in serial_results.values()}) == 4


@pytest.mark.slow
def test_run_tasks_results_are_unchanged_by_worker_failure(tmp_path):
    distributed = pytest.importorskip("distributed")
    compute_mean_gain, killed_pid_path = make_task_function(), tmp_path / "killed"

    def compute_or_kill_worker(classroom, seed):
        if seed == 6 and not killed_pid_path.exists():
            killed_pid_path.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.05)
        return compute_mean_gain(classroom, seed)

    tasks = {seed: (load_classroom("default"), seed) for seed in range(12)}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        results = run_tasks(
            compute_or_kill_worker, tasks, folder=tmp_path / "a", cluster=cluster.scheduler_address
        )

    assert int(killed_pid_path.read_text()) != os.getpid()
    assert results == run_tasks(compute_mean_gain, tasks, folder=tmp_path / "b", jobs=1)
