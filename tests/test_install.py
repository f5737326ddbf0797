"""Installation with pip and no extras, then execution outside the repository."""

import subprocess
import sys
import venv

import pytest

pytestmark = pytest.mark.slow


def run_command(*command, cwd=None):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module", name="bin_directory")
def create_environment(tmp_path_factory):
    """Return the bin directory of a new virtual environment, shared to install torch only once."""
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory, with_pip=True)
    return directory / "bin"


@pytest.fixture(name="wheel")
def build_wheel(repository, tmp_path):
    run_command(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    return next((tmp_path / "dist").glob("*.whl"))


@pytest.fixture(name="git_url")
def get_git_url(repository):
    if not (repository / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_installed_package_runs_demo(source, request, bin_directory, repository, tmp_path):
    pip, constraints = bin_directory / "pip", repository / "constraints.txt"
    run_command(pip, "uninstall", "--yes", "eduplanner")
    run_command(pip, "install", "--constraint", constraints, request.getfixturevalue(source))

    stdout = run_command(bin_directory / "eduplanner", "demo", "--out", "result", cwd=tmp_path)

    assert "NLG" in stdout
    assert "<svg" in (tmp_path / "result/report.html").read_text(encoding="utf-8")
    report_arguments = ("report", "result/plan.zip", "--out", "again.html")
    run_command(bin_directory / "eduplanner", *report_arguments, cwd=tmp_path)
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "result/report.html").read_bytes()
