"""Every ```python and ```sh example of the README and the docs runs.

A page runs in order, in a directory that holds only a symlink to examples/, and its Python blocks
share a namespace. On the line before a block, `<!-- slow -->` marks the whole page as slow, and
`<!-- not run: why -->` skips that block.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md"))]
CODE_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S
)


def build_program(text, name):
    """Return Python source that runs the examples in `text`, preserving their line numbers."""
    statements = []
    for block in CODE_BLOCK.finditer(text):
        if (block["mark"] or "").startswith("not run: "):
            continue
        code = "\n" * text.count("\n", 0, block.start("code")) + block["code"]
        if block["language"] == "python":
            statements.append(f"exec(compile({code!r}, {name!r}, 'exec'))")
        elif block["language"] == "sh":
            shell = ["bash", "-e", "-o", "pipefail", "-c", code, name]
            statements.append(f"assert __import__('subprocess').call({shell!r}) == 0")
    return "\n".join(statements)


def run_program(source, directory):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", source],
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=1200,
    )


def collect_example_programs():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        if source := build_program(text, str(page)):
            marks = [pytest.mark.slow] if "<!-- slow -->" in text else []
            yield pytest.param(source, id=page.stem, marks=marks)


@pytest.mark.parametrize("source", list(collect_example_programs()))
def test_page_examples_exit_successfully(source, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    process = run_program(source, tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_has_no_untested_code_fences(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"^(```(bash|shell|console|py)| +```(python|sh))$", text, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_relative_links_resolve(page):
    prose = CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("text", "expected_success"),
    [
        ("```python\nx = 1\n```\n```sh\ntouch a\n```\n```python\nopen('a'), x\n```", True),
        ("```sh\nfalse | true\ntrue\n```", False),
        ("```text\nnothing\n```\n```python\n1 / 0\n```", False),
        ("<!-- not run: it fails -->\n```sh\nfalse\n```", True),
    ],
)
def test_build_program_propagates_example_failures(text, expected_success, tmp_path):
    assert (
        run_program(build_program(text, "page.md"), tmp_path).returncode == 0
    ) == expected_success
