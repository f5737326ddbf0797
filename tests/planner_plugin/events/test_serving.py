"""The path from simulated events, through a log file and a plan file, to served decisions."""

import numpy as np
import pytest
from fastapi.testclient import TestClient

from planner_plugin import EduPlanner, Plan, Tutor, read_logs
from planner_plugin.events import FeatureSpecification
from planner_plugin.logs import write_logs, write_table
from planner_plugin.preparation import prepare_log
from planner_plugin.serving.export import export_logs
from planner_plugin.serving.http.app import create_app
from policies import Always
from simulations.events import replay_events
from simulations.semester import simulate

FIELDS = ("time", "problem", "action", "skill", "outcome", "seconds", "hints", "errors")


@pytest.fixture(scope="module")
def native():
    return simulate(40, seed=3)


@pytest.fixture(scope="module")
def events(native):
    return replay_events(native, seed=3)


@pytest.fixture(scope="module")
def logs(events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("events")
    write_table(events, directory / "events.csv")
    specification = FeatureSpecification(warmup=("pretest",))
    prepare_log(directory / "events.csv", specification=specification).write(directory / "log.csv")
    return read_logs(directory / "log.csv", actions=["WE", "PS", "CPS"])


@pytest.fixture(scope="module")
def plan(logs):
    planner = EduPlanner({"examples": Always("WE")}, baseline="examples")
    return Plan.from_bytes(planner.fit(logs).to_bytes())


def list_event_prefixes(events, student):
    """Return the student's events before each decision, as JSON values."""
    is_own = events["student"] == student
    rows = zip(*(events[name][is_own].tolist() for name in FIELDS), strict=True)
    records = [dict(zip(FIELDS, row, strict=True)) for row in rows]
    return [records[:i] for i in np.flatnonzero(~np.isnan(events["propensity_WE"][is_own]))]


def test_prepared_log_agrees_with_simulator(native, logs):
    def get_feature(source, name):
        return source.observations[:, source.features.index(name)]

    assert logs.taken.tolist() == native.taken.tolist()
    assert logs.returns() == pytest.approx(native.returns())
    assert logs.propensities == pytest.approx(native.propensities)
    assert get_feature(logs, "problems_with_PS") == pytest.approx(
        get_feature(native, "problems_PS")
    )
    hints = get_feature(logs, "mean_hints") * get_feature(logs, "problems_done")
    assert hints == pytest.approx(get_feature(native, "hints"), rel=1e-5)


def test_write_logs_keeps_feature_specification(logs, tmp_path):
    write_logs(logs, tmp_path / "copy.parquet")
    specification = read_logs(tmp_path / "copy.parquet").feature_specification
    assert FeatureSpecification.from_json(specification).warmup == ("pretest",)


def test_served_features_equal_offline_features(events, logs, plan, tmp_path):
    with (
        Tutor(plan, tmp_path / "db") as tutor,
        TestClient(create_app(tutor), base_url="http://localhost") as client,
    ):
        for index, student in enumerate(logs.students[:6]):
            prefixes = list_event_prefixes(events, student)
            if index:
                tutor.start(student, events=prefixes[0])
                for step, prefix in enumerate(prefixes):
                    tutor.act(student, step, events=prefix)
            else:
                context = {"targetingKey": student, "events": prefixes[0]}
                client.post("/ofrep/v1/evaluate/flags", json={"context": context})
                for step, prefix in enumerate(prefixes):
                    body = {"student": student, "step": step, "events": prefix}
                    assert client.post("/v1/actions", json=body).status_code == 200
            tutor.finish(student, index / 10)
        export_logs(tutor.store, tmp_path / "served.parquet")

    served = read_logs(tmp_path / "served.parquet", features=logs.features)
    np.testing.assert_array_equal(served.observations, logs.subset(np.arange(6)).observations)
    assert served.feature_specification == logs.feature_specification
