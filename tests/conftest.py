"""Settings and fixtures for all tests."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from eduplanner.main import main

# Read when NumPy and torch are first imported, here and in every process that a test starts.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared(repository):
    """Return the directory of third-party data next to the repository, or skip the test."""
    directory = repository.parent / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the real logs and reference values in ../shared")
    return directory


@dataclass(frozen=True)
class CommandResult:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def run_cli(capsys):
    """Run `eduplanner` in this process: `run_cli("fit", path)`. It must exit with `code`."""

    def run_command(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        result = CommandResult(exit_info.value.code, *capsys.readouterr())
        assert result.code == code, result.stderr
        return result

    return run_command
