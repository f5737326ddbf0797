import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.durability import run_trial
from benchmarks.traffic import SERVE_COMMAND, fit_benchmark_plan, start_process
from planner_plugin.serving.http.auth import check_access
from planner_plugin.serving.storage import database
from planner_plugin.serving.storage.records import Assignment, Outcome, Override, StepReward
from planner_plugin.serving.tutor import Tutor

BULK_PATH = "/ofrep/v1/evaluate/flags"
FLAG_PATH = f"{BULK_PATH}/pedagogical-policy"
LOW_PRETEST_OBSERVATION = {"pretest": 0.1, "hints": 3}
EVALUATION_REQUEST = {"context": {"targetingKey": "s", **LOW_PRETEST_OBSERVATION}}
TOKEN = "a-token-for-tests-only"


@pytest.fixture
def client(serve, tutor):
    return serve(tutor)


def list_enrolled_students(tutor):
    return [assignment.student for assignment in tutor.store.read_entries(Assignment)]


def test_ofrep_python_client_receives_policies_reasons_and_errors(client, plan):
    api.set_provider_and_wait(OFREPProvider(str(client.base_url)))

    def evaluate_flag(student, features, flag="pedagogical-policy"):
        return api.get_client().get_string_details(
            flag, "own", EvaluationContext(student, features)
        )

    complete, incomplete = (
        evaluate_flag("a", LOW_PRETEST_OBSERVATION),
        evaluate_flag("b", {"pretest": 0.1}),
    )
    assert (complete.value, complete.variant, complete.reason) == (
        "novice",
        "novice",
        "TARGETING_MATCH",
    )
    assert complete.flag_metadata.items() >= {"subgroup": "K1", "plan": plan.sha256}.items()
    assert (incomplete.value, incomplete.reason) == ("even", "STATIC")
    assert "hints" in incomplete.flag_metadata["reason"]
    assert (
        "unfamiliar"
        in evaluate_flag("c", LOW_PRETEST_OBSERVATION | {"hints": 1e6}).flag_metadata["reason"]
    )
    failures = [
        evaluate_flag(None, LOW_PRETEST_OBSERVATION),
        evaluate_flag("d", {"pretest": "high"}),
        evaluate_flag("d", LOW_PRETEST_OBSERVATION, "other"),
    ]
    assert [(details.value, details.error_code.name) for details in failures] == [
        ("own", code) for code in ("TARGETING_KEY_MISSING", "INVALID_CONTEXT", "FLAG_NOT_FOUND")
    ]
    api.shutdown()


def test_evaluation_returns_ofrep_error_for_invalid_body(client, tutor):
    bodies = {
        b"": "PARSE_ERROR",
        b"\xff{": "PARSE_ERROR",
        b"[]": "PARSE_ERROR",
        b"[" * 100_000: "PARSE_ERROR",
        b"{}": "TARGETING_KEY_MISSING",
        b'{"context": {"targetingKey": "", "hints": 1}}': "TARGETING_KEY_MISSING",
        b'{"context": 3}': "INVALID_CONTEXT",
        b'{"context": {"targetingKey": 7}}': "INVALID_CONTEXT",
        b'{"context": {"targetingKey": "a\\u0000"}}': "INVALID_CONTEXT",
        b'{"context": {"targetingKey": "s", "hints": [1]}}': "INVALID_CONTEXT",
    }
    for route in (FLAG_PATH, BULK_PATH):
        for body, code in bodies.items():
            response = client.post(route, content=body)
            assert (response.status_code, response.json()["errorCode"]) == (400, code), body[:60]
            assert response.json().keys() == {"key", "errorCode", "errorDetails"}
    assert client.post(f"{BULK_PATH}/other", json=EVALUATION_REQUEST).json()["key"] == "other"
    assert list_enrolled_students(tutor) == []


def test_bulk_evaluation_without_features_does_not_enroll(client, tutor):
    featureless_request = {"context": {"targetingKey": "s", "browser": "Firefox", "pretest": None}}
    response = client.post(BULK_PATH, json=featureless_request)
    assert (response.status_code, list_enrolled_students(tutor)) == (200, [])
    assert "value" not in response.json()["flags"][0]
    assert client.post(BULK_PATH, json=EVALUATION_REQUEST).json()["flags"][0]["value"] == "novice"
    assert client.post(BULK_PATH, json=featureless_request).json()["flags"][0]["value"] == "novice"


def test_bulk_evaluation_normalizes_feature_names(client):
    body = {"context": {"targetingKey": "s", "Pre-Test": 0.1, "Hints": 3}}
    assert client.post(BULK_PATH, json=body).json()["flags"][0]["value"] == "novice"


def test_action_and_outcome_routes_record_episode(client):
    def post_json(route, **body):
        response = client.post(f"/v1/{route}", json={"student": "s", **body})
        return response.status_code, response.json()

    assert post_json("actions", step=0, observation=LOW_PRETEST_OBSERVATION)[0] == 404
    client.post(FLAG_PATH, json=EVALUATION_REQUEST)
    requested = post_json("actions", step=0, observation=LOW_PRETEST_OBSERVATION)
    assert requested == (200, {"action": "WE", "propensity": 1, "policy": "novice"})
    recorded = post_json(
        "actions",
        step=1,
        observation=LOW_PRETEST_OBSERVATION,
        action="PS",
        propensity=1,
        applied_policy="own",
    )
    assert recorded == (200, {"action": "PS", "propensity": 1, "policy": "own"})
    assert post_json("actions", step=2, observation=LOW_PRETEST_OBSERVATION, action="PS")[0] == 400
    assert post_json("outcomes", reward=0.5, coarse="typo")[0] == 400
    assert [post_json("outcomes", reward=reward)[0] for reward in (0.5, 0.5, 1)] == [200, 200, 409]


def test_evaluation_does_not_enroll_while_store_is_unavailable(plan, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    with (
        Tutor(plan, tmp_path / "db") as tutor,
        closing(sqlite3.connect(tmp_path / "db")) as connection,
    ):
        client = serve(tutor)
        connection.execute("BEGIN IMMEDIATE")
        response = client.post(FLAG_PATH, json=EVALUATION_REQUEST)
        assert (response.status_code, response.json()["errorCode"]) == (500, "GENERAL")
        connection.rollback()
        assert list_enrolled_students(tutor) == []
        assert client.post(FLAG_PATH, json=EVALUATION_REQUEST).json()["value"] == "novice"
        assert client.get("/health").status_code == 200
        connection.execute("DROP TABLE eduplanner_schema")
        assert client.get("/health").status_code == 503


def test_read_body_rejects_oversized_plain_and_chunked_bodies(client, tutor):
    body = json.dumps(EVALUATION_REQUEST).encode() + b" " * 2**20
    for content in (body, iter([body[:1000], body[1000:]])):
        assert client.post(FLAG_PATH, content=content).status_code == 413
    assert list_enrolled_students(tutor) == []


def test_auth_middleware_rejects_unlisted_origins_and_hosts(serve, tutor):
    client = serve(tutor, origins=["https://tutor.example"])
    for headers in (
        {"Origin": "https://other.example", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "127.0.0.1.other.example"},
    ):
        assert client.post(FLAG_PATH, json=EVALUATION_REQUEST, headers=headers).status_code == 403
    assert list_enrolled_students(tutor) == []

    allowed_origin = {"Origin": "https://tutor.example"}
    preflight_headers = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    for response in (
        client.options(BULK_PATH, headers=allowed_origin | preflight_headers),
        client.post(BULK_PATH, json=EVALUATION_REQUEST, headers=allowed_origin),
    ):
        assert response.status_code == 200
        assert response.headers["Access-Control-Allow-Origin"] == "https://tutor.example"


def test_auth_middleware_requires_token_except_for_health_and_docs(serve, tutor):
    client = serve(tutor, token=TOKEN)
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"X-API-Key": "é".encode()}):
        for route in (FLAG_PATH, BULK_PATH, "/v1/actions", "/v1/outcomes"):
            assert client.post(route, json=EVALUATION_REQUEST, headers=headers).status_code == 401
    assert list_enrolled_students(tutor) == []
    for headers in ({"Authorization": f"Bearer {TOKEN}"}, {"X-API-Key": TOKEN}):
        assert client.post(FLAG_PATH, json=EVALUATION_REQUEST, headers=headers).status_code == 200
    assert client.get("/health").status_code == client.get("/docs").status_code == 200
    route = client.get("/openapi.json").json()["paths"][FLAG_PATH]["post"]
    assert route["requestBody"] and route["security"] and "422" not in route["responses"]


def test_serve_command_rejects_insecure_settings_before_binding(
    run_cli, plan, tmp_path, monkeypatch
):
    monkeypatch.delenv("EDUPLANNER_TOKEN", raising=False)
    monkeypatch.setattr(
        "planner_plugin.serving.http.server.open_socket",
        lambda *_: pytest.fail("open_socket was called"),
    )
    plan.save(path := tmp_path / "plan.zip")
    for host in ("0.0.0.0", "::", "", "tutor.example"):
        assert "needs a token" in run_cli("serve", path, "--host", host, code=2).stderr
    assert "too short" in run_cli("serve", path, "--token", "abc", code=2).stderr
    assert "not an origin" in run_cli("serve", path, "--origin", "*", code=2).stderr
    check_access("tutor.example", TOKEN, ["https://tutor.example:8443"])


@pytest.fixture(scope="module")
def simulated_plans(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("plans") / "plan.zip" for _ in range(2)]
    for seed, path in enumerate(paths):
        fit_benchmark_plan(150, seed).save(path)
    return paths


def test_server_preserves_acknowledged_records_when_killed(simulated_plans, tmp_path):
    audit = run_trial(tmp_path, simulated_plans, students=200, kills=2)
    assert audit["interrupted"] > 0 and audit["controls"] > 0
    assert (audit["acknowledged"], audit["lost"], audit["changed"]) == (
        200 * 3 + 67 * 3 + audit["controls"],
        0,
        0,
    )


def test_python_example_records_complete_episode(simulated_plans, repository, tmp_path, run_cli):
    db = tmp_path / "tutor.db"
    with start_process(*SERVE_COMMAND, simulated_plans[0], "--port=0", "--db", db) as port:
        example = [sys.executable, repository / "examples/tutor.py"]
        subprocess.run([*example, f"http://127.0.0.1:{port}", "s42"], check=True)
    counts = run_cli("export", "--db", db, "--out", tmp_path / "log.csv", "--json").json
    assert (counts["decisions"], counts["without_outcome"], counts["with_another_policy"]) == (
        12,
        0,
        0,
    )


def test_routes_pass_controls_to_tutor(client, tutor):
    client.post(FLAG_PATH, json={"context": EVALUATION_REQUEST["context"] | {"cluster": 7}})
    step = {"student": "s", "step": 0, "observation": LOW_PRETEST_OBSERVATION}
    masked = client.post("/v1/actions", json=step | {"available_actions": ["PS"]})
    assert masked.json() == {"action": "PS", "propensity": 1, "policy": "novice"}
    client.post("/v1/actions", json=step | {"action": "WE", "override": True, "reward": 0})
    for observation in ({}, {"state": LOW_PRETEST_OBSERVATION}, {"pretest": 0.1, "hnts": 3}):
        response = client.post("/v1/actions", json=step | {"step": 1, "observation": observation})
        assert response.status_code == 400 and "hints" in response.json()["errorDetails"]
    for revision in (0, 1):
        client.post("/v1/outcomes", json={"student": "s", "reward": revision, "revision": revision})

    read_entries = tutor.store.read_entries
    assert [assignment.cluster for assignment in read_entries(Assignment)] == ["7"]
    assert (read_entries(Override)[0].action, read_entries(StepReward)[0].reward) == ("WE", 0)
    assert [outcome.reward for outcome in read_entries(Outcome)] == [0, 1]


def test_bulk_etag_changes_with_a_pause(client, tutor):
    headers = {"If-None-Match": client.post(BULK_PATH, json=EVALUATION_REQUEST).headers["ETag"]}
    assert client.post(BULK_PATH, json=EVALUATION_REQUEST, headers=headers).status_code == 304
    tutor.pause()
    [flag] = client.post(BULK_PATH, json=EVALUATION_REQUEST, headers=headers).json()["flags"]
    assert (flag["value"], flag["reason"]) == ("even", "STATIC")


def test_request_with_upgrade_header_keeps_its_body(client):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    for _ in range(2):
        assert client.post(FLAG_PATH, json=EVALUATION_REQUEST, headers=headers).status_code == 200


def test_metrics_and_logs_count_requests_without_student_data(client, tutor, caplog, monkeypatch):
    def raise_key_error(student, **_):
        raise KeyError(student)

    for features in ({"targetingKey": "pupil-1"}, {"targetingKey": "pupil-2", "pretest": None}) * 2:
        client.post(FLAG_PATH, json={"context": LOW_PRETEST_OBSERVATION | features})
    client.get("/pupil-1")
    monkeypatch.setattr(tutor, "finish", raise_key_error)
    client.post("/v1/outcomes", json={"student": "pupil-1", "reward": 1})
    tutor.pause(policy="adept")

    text = client.get("/metrics").text
    samples = {
        (sample.name.removeprefix("eduplanner_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["request_duration_seconds_count", FLAG_PATH, "200"] == 4
    assert samples["enrollments_total", "novice"] == samples["cold_starts_total",] == 1
    assert samples["errors_total", "404"] == samples["errors_total", "500"] == 1
    assert (samples["policy_paused", "adept"], samples["policy_paused", "novice"]) == (1, 0)
    assert "KeyError" in caplog.text and "pupil" not in caplog.text + text
