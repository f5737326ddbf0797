"""Clients in other languages, against a server on loopback."""

import json
import queue
import re
import shutil
import subprocess
from zipfile import ZipFile

import numpy as np
import pytest
from fastapi import Response
from fastapi.staticfiles import StaticFiles

from planner_plugin import EduPlanner, read_logs
from planner_plugin.serving.http.app import create_app
from planner_plugin.serving.http.server import serve_in_background
from planner_plugin.serving.storage.records import Assignment, Outcome, Step
from policies import Always, Uniform

pytestmark = pytest.mark.slow


def require_programs(*names):
    return pytest.mark.skipif(not all(map(shutil.which, names)), reason=f"needs {', '.join(names)}")


def run_command(*command, cwd):
    return subprocess.run(
        command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout


def install_packages(directory, *names):
    options = ["--prefix=.", "--no-package-lock", "--no-audit", "--ignore-scripts"]
    run_command("npm", "install", *options, *(f"@openfeature/{n}" for n in names), cwd=directory)


@pytest.mark.parametrize(
    ("program", "example"),
    [
        pytest.param("java", "Tutor.java", marks=require_programs("java", "javac")),
        pytest.param("node", "tutor.mjs", marks=require_programs("node", "npm")),
    ],
)
def test_example_records_complete_episode(program, example, tutor, repository, tmp_path):
    if program == "node":
        install_packages(tmp_path, "server-sdk", "ofrep-provider")
    shutil.copy(repository / "examples" / example, tmp_path)
    (tmp_path / "first.json").write_text('{"pretest": 0.1, "hints": 3}')
    with serve_in_background(create_app(tutor)) as url:
        assert "novice" in run_command(program, example, url, "s42", "first.json", cwd=tmp_path)
    assert [step.action for step in tutor.store.read_entries(Step)] == ["WE"] * 12
    assert [outcome.reward for outcome in tutor.store.read_entries(Outcome)] == [0.25]


PAGE = """<!doctype html>
<script type="importmap">{"imports": {
  "@openfeature/core": "./node_modules/@openfeature/core/dist/esm/index.js",
  "@openfeature/web-sdk": "./node_modules/@openfeature/web-sdk/dist/esm/index.js",
  "@openfeature/ofrep-core": "./node_modules/@openfeature/ofrep-core/index.esm.js",
  "@openfeature/ofrep-web-provider": "./node_modules/@openfeature/ofrep-web-provider/index.esm.js"
}}</script>
<script type="module">
const baseUrl = location.origin, student = "s";
DOCUMENTED_CODE
const policies = [];
for (const [course, pretest] of [["first", 0.1], ["second", 0.9], ["first", 0.9]]) {
  policies.push(await getPolicy(course, { pretest, hints: 3 }));
}
await fetch("/report", { method: "POST", body: JSON.stringify(policies) });
location.reload();
</script>
"""


@require_programs("npm", "chromium")
def test_documented_browser_flow_gives_recorded_policy(tutor, repository, tmp_path):
    install_packages(tmp_path, "web-sdk", "ofrep-web-provider")
    [code] = re.findall(r"```js\n(.*?)```", (repository / "docs/clients.md").read_text(), re.S)
    (tmp_path / "index.html").write_text(PAGE.replace("DOCUMENTED_CODE", code))
    app = create_app(tutor)
    app.mount("/site", StaticFiles(directory=tmp_path))
    reports = queue.Queue()

    async def receive_report(request):
        """Record the page's policies and pause one. The page reloads, with its localStorage."""
        tutor.pause(policy="novice")
        reports.put(await request.json())
        return Response()

    app.add_route("/report", receive_report, methods=["POST"])
    options = ["--headless", "--no-sandbox", "--disable-background-networking"]
    options += [f"--user-data-dir={tmp_path / 'profile'}"]
    with (
        serve_in_background(app) as url,
        subprocess.Popen(["chromium", *options, f"{url}/site/index.html"]) as browser,
    ):
        try:
            assert reports.get(timeout=120) == ["novice", "adept", "novice"]
            assert reports.get(timeout=120) == ["even", "adept", "even"]
        finally:
            browser.terminate()
    recorded = [(each.course, each.policy) for each in tutor.store.read_entries(Assignment)]
    assert recorded == [("first", "novice"), ("second", "adept")]


@require_programs("node")
def test_rule_example_agrees_with_plan_select(repository, tmp_path):
    rng, size = np.random.default_rng(0), 1500
    hints = np.where(rng.random(size) < 0.1, np.nan, rng.integers(10, size=size))
    speed, school = rng.random(size).round(2), rng.choice(["north", "south", "east"], size)
    actions = rng.choice(["WE", "PS"], size)
    needs_examples = np.where(school == "north", speed > 0.3, hints > 4)
    rewards = rng.normal((actions == "WE") == needs_examples, 0.1)
    columns = {"student": range(size), "action": actions, "propensity": np.full(size, 0.5)}
    logs = read_logs(
        columns | {"reward": rewards, "hints": hints, "speed": speed, "school": school}
    )
    policies = {"even": Uniform(), "examples": Always("WE"), "practice": Always("PS")}
    plan = EduPlanner(policies, baseline="even").fit(logs)
    plan.save(tmp_path / "plan.zip")
    ZipFile(tmp_path / "plan.zip").extract("plan.json", tmp_path)

    students = [
        {"hints": hints, "speed": speed, "school": school}
        for hints in [None, -1e6, *np.arange(0, 10, 0.5)]
        for speed in [None, 1e6, *np.arange(101) / 100]
        for school in [None, "north", "south", "east", "new"]
    ]
    (tmp_path / "students.json").write_text(json.dumps(students))
    program = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ selectPolicy }} from "{(repository / "examples/rule.mjs").as_uri()}";
        const readJson = (path) => JSON.parse(readFileSync(path)), plan = readJson("plan.json");
        console.log(JSON.stringify(readJson("students.json").map((s) => selectPolicy(plan, s))));
    """
    expected = [plan.select(student).policy for student in students]
    assert set(expected) == set(policies) and len(plan.rule_features) > 1
    stdout = run_command("node", "--input-type=module", "--eval", program, cwd=tmp_path)
    assert json.loads(stdout) == expected
