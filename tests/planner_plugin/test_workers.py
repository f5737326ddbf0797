"""No plan, estimate or network depends on the workers or on the batches."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from planner_plugin import EduPlanner, evaluate
from planner_plugin.data import dataset
from planner_plugin.logs import write_logs
from planner_plugin.parallel import map_tasks, use_workers
from policies import Always

CANDIDATES = {"a": Always("a"), "b": Always("b")}


@pytest.fixture
def logs(make_toy_logs):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(400, 3))
    effects = np.sign(observations[:, :1]) * [0.4, -0.4]
    logs = make_toy_logs(observations, effects, steps=rng.integers(1, 6, 400))
    logs.observations[:, 1] += rng.normal(size=len(logs.taken))  # Fitted Q evaluation is tested.
    logs.observations[::7, 2] = np.nan
    return logs


def test_map_tasks_runs_tasks_concurrently_with_one_blas_thread():
    barrier = threading.Barrier(2, timeout=30)

    def count_blas_threads(_):
        barrier.wait()
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(2), use_workers(jobs=2):
        assert map_tasks(count_blas_threads, range(2)) == [1, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"jobs": 0}, "jobs is 0"), ({"cluster": "school"}, "--column cluster=HEADER")],
)
def test_use_workers_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message), use_workers(**options):
        pass


@pytest.mark.parametrize("estimator", [None, "wdr"])
def test_plan_is_independent_of_worker_count(logs, estimator):
    planner = EduPlanner(CANDIDATES, estimator=estimator)
    expected = planner.fit(logs).to_bytes()

    with use_workers(jobs=3):
        assert planner.fit(logs).to_bytes() == expected


def test_estimates_are_independent_of_batch_size(logs, monkeypatch):
    expected = evaluate(logs, CANDIDATES).estimates["auto"]["a"]
    monkeypatch.setattr(dataset, "BATCH_CELL_COUNT", 500)
    assert len(logs.list_batches(3)) > 5

    actual = evaluate(logs.subset(np.arange(len(logs))), CANDIDATES).estimates["auto"]["a"]

    assert (actual.low, actual.high) == pytest.approx((expected.low, expected.high), abs=1e-5)


@pytest.mark.slow
def test_train_and_fit_write_the_same_files_on_a_dask_cluster(logs, run_cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    write_logs(logs, log_path := tmp_path / "log.csv")

    def train_and_fit(directory, option):
        run_cli("train", log_path, "--out", directory, option)
        options = [f"--policy=dqn={directory}/dqn-1.npz", "--policy=a=always:a", option]
        run_cli("fit", log_path, *options, "--out", directory / "plan.zip")
        run_cli("fit", log_path, *options, "--estimator=wdr", "--out", directory / "wdr.zip")
        return [(directory / name).read_bytes() for name in ("dqn-1.npz", "plan.zip", "wdr.zip")]

    expected = train_and_fit(tmp_path / "serial", "--jobs=1")
    assert train_and_fit(tmp_path / "threads", "--jobs=2") == expected
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        option = f"--cluster={cluster.scheduler_address}"
        assert train_and_fit(tmp_path / "dask", option) == expected
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
