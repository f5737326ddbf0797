import subprocess
import sys

import pytest

from eduplanner import main

HELP_IMPORTS_SCRIPT = """
import atexit, sys
from eduplanner.main import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main(["--help"])
"""


def test_help_lists_every_command_without_importing_numerical_libraries():
    process = subprocess.run(
        [sys.executable, "-c", HELP_IMPORTS_SCRIPT], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert all(f"\n  {name} " in process.stdout for name in [*main.COMMANDS, "study"])
    assert not {"numpy", "torch", "duckdb", "fastapi"} & set(process.stderr.split())


def test_manual_documents_every_command_and_option(run_cli, repository):
    manual = (repository / "docs/commands.md").read_text(encoding="utf-8")
    for command in [*main.COMMANDS, *(f"study {name}" for name in main.STUDIES)]:
        assert f"`{command}" in manual
        lines = run_cli(*command.split(), "--help").stdout.splitlines()
        options = [line.split()[0] for line in lines if line.startswith("  --")]
        assert [option for option in options if f"`{option}" not in manual] == []


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (ValueError("bad \x1b[2J[red]"), 2, "Error: bad \\x1b[2J[red]\n"),
        (FileNotFoundError(2, "No such file", "a.csv"), 2, "Error: a.csv: No such file.\n"),
        (ModuleNotFoundError(name="fastapi"), 2, 'pip install ".[serve]"'),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_main_maps_exception_to_exit_code_and_message(run_cli, monkeypatch, error, code, message):
    def raise_error():
        raise error

    monkeypatch.setattr(main, "load_command", lambda name: raise_error)
    result = run_cli("fit", code=code)
    assert message in result.stderr
    assert result.stdout == ""
