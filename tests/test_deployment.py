"""The install, systemd unit, TLS proxy and backup of docs/deployment.md, run for real."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.traffic import EVALUATE_PATH, start_process

PROGRAMS = ("caddy", "sqlite3", "systemd-analyze")
TOKEN = "a-token-for-tests-only"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)}"),
]


def run_shell(script, cwd):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=cwd,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@contextmanager
def connect_through_proxy(caddyfile, upstream_port, directory):
    """Run Caddy on loopback with a certificate authority of its own, and yield a TLS client."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = "admin off\nlocal_certs\nskip_install_trust\nauto_https disable_redirects"
    site = caddyfile.replace("planner.example.edu {", f"localhost:{port} {{\nbind 127.0.0.1")
    (directory / "Caddyfile").write_text(
        f"{{\n{options}\n}}\n{site.replace(':8000', f':{upstream_port}')}"
    )
    environment = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(directory))
    with subprocess.Popen([shutil.which("caddy"), "run"], cwd=directory, env=environment) as proxy:
        try:
            for _ in range(300):
                try:
                    authority = directory / "caddy/pki/authorities/local/root.crt"
                    context = ssl.create_default_context(cafile=authority)
                    client = httpx.Client(
                        base_url=f"https://localhost:{port}", verify=context, trust_env=False
                    )
                    client.get("/health")
                    break
                except (OSError, httpx.TransportError):
                    time.sleep(0.1)
            with closing(client):
                yield client
        finally:
            proxy.kill()


def test_documented_deployment_serves_a_dqn_without_torch(repository, tmp_path, monkeypatch):
    page = (repository / "docs/deployment.md").read_text(encoding="utf-8")
    page = re.sub(r"/(opt|etc|var/lib)/eduplanner", rf"{tmp_path}\g<0>", page)
    install, unit, caddyfile, backup = re.findall(r"```\w+\n(.*?)```", page, re.S)
    monkeypatch.setenv("PIP_COMPILE", "false")
    ignored = shutil.ignore_patterns(".*", "build", "site", "*.egg-info", "__pycache__")
    run_shell(install, shutil.copytree(repository, tmp_path / "source", ignore=ignored))
    program = tmp_path / "opt/eduplanner/bin/eduplanner"
    assert not list(tmp_path.glob("opt/eduplanner/lib/*/site-packages/torch"))

    (tmp_path / "eduplanner.service").write_text(unit)
    run_shell("systemd-analyze verify ./eduplanner.service", tmp_path)
    (tmp_path / "etc/eduplanner").mkdir(parents=True)
    shutil.copy(repository / "tests/stored/plan-1.zip", tmp_path / "etc/eduplanner/plan.zip")
    command = re.search(r"ExecStart=(.*)", unit.replace("\\\n", ""))[1].replace(
        "port 8000", "port 0"
    )
    monkeypatch.setenv("EDUPLANNER_TOKEN", TOKEN)
    monkeypatch.setenv("EDUPLANNER_DB", str(tmp_path / "var/lib/eduplanner/tutor.db"))
    observation = {"x0": 1, "x1": 2}
    with (
        start_process(*command.split()) as port,
        connect_through_proxy(caddyfile, port, tmp_path) as client,
    ):
        assert client.get("/metrics").status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        client.post(EVALUATE_PATH, json={"context": {"targetingKey": "s", **observation}})
        step = {"student": "s", "step": 0, "observation": observation, "applied_policy": "dqn"}
        assert client.post("/v1/actions", json=step).json()["action"] == "a"
        run_shell(f"{program} pause; {program} resume; {backup}", tmp_path)

    [backup_path] = tmp_path.glob("var/lib/eduplanner/backup-*.db")
    monkeypatch.setenv("EDUPLANNER_DB", str(backup_path))
    stdout = run_shell(
        f"{program} status; {program} export --out a.csv; {program} erase s", tmp_path
    )
    assert "1 enrolled" in stdout and "1 decisions" in stdout
