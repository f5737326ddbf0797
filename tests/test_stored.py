"""Files in each released format still open, whole. Those in stored/ must never be rewritten."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import policies
from planner_plugin import Plan, Tutor, read_logs
from planner_plugin.findings import Findings
from planner_plugin.plan import archive
from planner_plugin.serving.export import export_logs
from planner_plugin.serving.tutor import load_stored_plan
from policies import Always, Candidate, Columns, Network, Onnx, load_policy
from policies.hashing import compute_function_digest
from policies.io.archive import read_zip_members
from policies.loading.card import Card

STORED_DIRECTORY = Path(__file__).parent / "stored"
STATES = np.array([[1.0, 0], [-1, 0]])  # The stored network takes `a` where x0 > 0.


def test_network_loads_version_1():
    assert Network.load(STORED_DIRECTORY / "policy-1.npz")(STATES).tolist() == [[1, 0], [0, 1]]


def test_network_loads_version_2():
    network = Network.load(STORED_DIRECTORY / "policy-2.npz")
    (fold,) = network.folds

    assert network(STATES)[:, 0] == pytest.approx(1 / (1 + np.exp([-1, 1])))
    assert fold.network(STATES)[:, 0] == pytest.approx(1 / (1 + np.exp([-2, 2])))
    assert network.trained_on.tolist() == [7, 2**63 + 1] and fold.held_out.tolist() == [2**63 + 1]


def test_plan_loads_version_1():
    plan = Plan.load(STORED_DIRECTORY / "plan-1.zip")

    assert [plan.select({"x0": 0, "x1": x1}).policy for x1 in (2, -2)] == ["a", "b"]
    assert plan.compute_probabilities("dqn", STATES).tolist() == [[1, 0], [0, 1]]
    assert plan.findings.students == 300 and plan.findings.plan.claimed


def test_plan_loads_version_2():
    plan = Plan.load(STORED_DIRECTORY / "plan-2.zip")
    students = [
        {"absences": 3, "school": "North"},
        {"absences": 3, "school": "East"},
        {"absences": 2, "quiz": 70},
        {"absences": 2},
        {"absences": 3, "school": "West"},
    ]

    expected = ["together", "examples", "practice", "together", "logged"]
    assert [plan.select(student).policy for student in students] == expected
    assert plan.format_rule().startswith("if absences > 2:")
    assert plan.findings.minimize and plan.findings.protected == ("female",)
    assert plan.to_bytes() == (STORED_DIRECTORY / "plan-2.zip").read_bytes()


def test_tutor_opens_version_1_store(tmp_path):
    db = shutil.copy(STORED_DIRECTORY / "store-1.sqlite", tmp_path)
    with Tutor(Plan.load(STORED_DIRECTORY / "plan-1.zip"), db) as tutor:
        assert tutor.start("007", [0, -2]).policy == "a"
        export_logs(tutor.store, tmp_path / "log.csv")

    logs = read_logs(tmp_path / "log.csv")
    assert (logs.students.tolist(), logs.mean_return) == (["007"], 0.5)


def test_tutor_opens_version_2_store(tmp_path):
    db = shutil.copy(STORED_DIRECTORY / "store-2.sqlite", tmp_path)
    with Tutor(plan := Plan.load(STORED_DIRECTORY / "plan-1.zip"), db) as tutor:
        assert tutor.start("007", [0, -2]).cluster == "7b"
        assert tutor.propose("new", [0, -2]).policy == plan.baseline  # Policy b is paused.
        assert tutor.act("007", 1).action_mask == [False, True]
        assert export_logs(tutor.store, tmp_path / "log.csv").overrides == 1

    assert read_logs(tmp_path / "log.csv").mean_return == 0.75  # A step reward and a revision.


def test_version_1_plan_keeps_its_sha256():
    expected = (STORED_DIRECTORY / "plan-1.sha256").read_text().strip()
    assert Plan.load(STORED_DIRECTORY / "plan-1.zip").sha256 == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("smooth_network", [0.9, 0.1]), ("mix_policies", [5 / 6, 0.5]), ("invert_network", [0, 1])],
)
def test_version_1_plan_accepts_functions_that_wrap_built_in_policies(name, expected):
    function = load_policy(f"{STORED_DIRECTORY / 'user_policies.py'}:{name}")
    plan = Plan.load(STORED_DIRECTORY / "plan-1-functions.zip", {name: function})

    assert plan.compute_probabilities(name, STATES)[:, 0] == pytest.approx(expected)


def test_a_new_findings_field_changes_neither_sha256_nor_stored_bytes(tmp_path, monkeypatch):
    class ExtendedFindings(Findings):
        added_field: int = 0

    class ExtendedManifest(archive.Manifest):
        findings: ExtendedFindings

    monkeypatch.setattr(archive, "Manifest", ExtendedManifest)
    expected = (STORED_DIRECTORY / "plan-1.zip").read_bytes()
    plan = Plan.load(STORED_DIRECTORY / "plan-1.zip")
    plan.save(tmp_path / "copy.zip")

    assert plan.findings.added_field == 0
    assert plan.sha256 == (STORED_DIRECTORY / "plan-1.sha256").read_text().strip()
    assert (tmp_path / "copy.zip").read_bytes() == expected
    with Tutor(plan, tmp_path / "store.sqlite") as tutor:
        assert tutor.store.get_plan(plan.sha256) == expected


def test_the_live_tutor_finds_the_function_of_a_version_1_plan():
    content = (STORED_DIRECTORY / "plan-1-functions.zip").read_bytes()
    plan = load_stored_plan(
        content, [load_policy(f"{STORED_DIRECTORY / 'user_policies.py'}:smooth_network")]
    )

    assert [name for name, c in plan.candidates.items() if c.is_runnable] == ["smooth_network"]
    assert plan.to_bytes() == content


def test_digests_survive_a_rewrite_of_the_built_in_classes(tmp_path):
    package = shutil.copytree(Path(policies.__file__).parent, tmp_path / "policies")
    for path in set(package.rglob("*.py")) - {package / "digest_v1_sources.py"}:
        source = re.sub(r"(def __call__.*:\n)", r"\1        # Edited.\n", path.read_text("utf-8"))
        # Rename a class and an attribute everywhere but in their stored names.
        source = re.sub(r'(?<!")\bScaling\b', "RenamedClass", source)
        path.write_text(re.sub(r'\bbiases\b(?!":)', "_renamed_attribute", source), "utf-8")
    spec = f"{STORED_DIRECTORY / 'user_policies.py'}:smooth_network"
    program = (
        "import sys, policies; from planner_plugin import Plan;"
        "function = policies.load_policy(sys.argv[1]);"
        "Plan.load(sys.argv[2], {'smooth_network': function});"
        "print(policies.hashing.compute_function_digest(function), policies.__file__)"
    )
    command = [sys.executable, "-c", program, spec, STORED_DIRECTORY / "plan-1-functions.zip"]

    digest, path = subprocess.check_output(command, cwd=tmp_path, text=True).split(maxsplit=1)

    assert Path(path.strip()).parent.samefile(package)
    assert digest == compute_function_digest(load_policy(spec))


def test_a_version_1_plan_rejects_a_wrapped_network_with_other_weights():
    function = load_policy(f"{STORED_DIRECTORY / 'user_policies.py'}:smooth_network")
    function.__globals__["NETWORK"].weights[0][0, 0] += 1
    with pytest.raises(ValueError, match="differs"):
        Plan.load(STORED_DIRECTORY / "plan-1-functions.zip", {"smooth_network": function})


def test_load_policy_rejects_plan_file():
    with pytest.raises(ValueError, match=r"plan-1\.zip.*is an EduPlanner plan, not a policy"):
        load_policy(STORED_DIRECTORY / "plan-1.zip")


@pytest.mark.parametrize("filename", ["plan-1.zip", "plan-1-functions.zip"])
def test_serializing_a_plan_writes_the_version_1_names(filename):
    expected = read_zip_members((STORED_DIRECTORY / filename).read_bytes())
    actual = read_zip_members(replace(Plan.load(STORED_DIRECTORY / filename)).to_bytes())

    manifest, expected_manifest = (json.loads(m.pop("plan.json")) for m in (actual, expected))
    assert manifest.pop("findings").items() >= expected_manifest.pop("findings").items()
    assert manifest.items() >= (expected_manifest | {"format_version": 2}).items()
    assert actual.keys() == expected.keys()


def test_saving_a_network_writes_the_version_1_names(tmp_path):
    Network.load(STORED_DIRECTORY / "policy-1.npz").save(tmp_path / "copy.npz")
    with (
        np.load(STORED_DIRECTORY / "policy-1.npz") as expected,
        np.load(tmp_path / "copy.npz") as actual,
    ):
        assert set(actual) == set(expected)
        assert json.loads(actual["header"].item()) == json.loads(expected["header"].item())


@pytest.mark.parametrize(
    ("policy", "expected_keys", "expected_arrays"),
    [
        (Always("a"), {"action"}, []),
        (Columns("p"), {"prefix"}, []),
        (Onnx(b"1"), {"q_values"}, ["model"]),
    ],
)
def test_policy_settings_keep_the_version_1_names(policy, expected_keys, expected_arrays):
    candidate = Candidate.bind("policy", policy, ["x0"], ["a"])
    assert set(candidate.settings) == {"kind", "features", "actions", *expected_keys}
    assert list(candidate.arrays) == expected_arrays


def test_a_policy_card_keeps_the_version_1_keys():
    expected = ["policy", "features", "actions", "normalize", "q_values", "trained_on"]
    assert [field.alias for field in Card.model_fields.values()] == expected
