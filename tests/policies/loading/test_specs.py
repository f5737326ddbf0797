import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from policies import Always, Candidate, Columns, Logged, Uniform, load_policy
from policies.hashing import compute_function_digest
from policies.loading.specs import list_spec_files

RULES = """
from dataclasses import dataclass

import numpy as np

CUT = 0.5
UNUSED = 1

def strong(rows):
    return rows[:, 0] > CUT

def teach(rows):
    return np.eye(2)[strong(rows).astype(int)]

@dataclass
class Tutor:
    tags: frozenset

    def __call__(self, rows):
        return teach(rows)

tutor = Tutor(frozenset("abcdef"))
"""


@pytest.fixture(autouse=True, name="directory")
def enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "house_rules.py").write_text(RULES)
    yield tmp_path
    sys.modules.pop("house_rules", None)


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        ("uniform", Uniform()),
        ("logged", Logged()),
        ("always:hint: short", Always("hint: short")),
        ("always:notes.toml", Always("notes.toml")),
        ("columns:logged_", Columns("logged_")),
    ],
)
def test_load_policy_parses_fixed_rules(spec, policy):
    assert load_policy(spec) == policy


@pytest.mark.parametrize("name", ["teach", "tutor"])
def test_function_digest_is_equal_across_sources_and_processes(name):
    from_file, from_module = (load_policy(f"house_rules{suffix}:{name}") for suffix in (".py", ""))
    script = (
        "from policies.hashing import compute_function_digest; import house_rules;"
        f"print(compute_function_digest(house_rules.{name}))"
    )

    subprocess_digest = subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    assert from_file(np.array([[0.2], [0.8]])).tolist() == [[1, 0], [0, 1]]
    assert (
        compute_function_digest(from_file)
        == compute_function_digest(from_module)
        == subprocess_digest
    )


@pytest.mark.parametrize("name", ["teach", "tutor"])
@pytest.mark.parametrize(
    ("old", "new", "expected_equal"),
    [
        ("eye(2)", "eye(3)", False),
        ("0.5", "0.6", False),
        ("> CUT", "< CUT", False),
        ("UNUSED = 1", "\n\nUNUSED = 2", True),
    ],
)
def test_function_digest_depends_on_referenced_code(directory, name, old, new, expected_equal):
    (directory / "edited.py").write_text(RULES.replace(old, new))
    first, second = (load_policy(f"{file}.py:{name}") for file in ("house_rules", "edited"))
    assert (compute_function_digest(first) == compute_function_digest(second)) == expected_equal


def test_function_digest_distinguishes_closures_partials_and_lambdas():
    def make_scaler(factor):
        return lambda rows: rows * factor

    functions = [
        make_scaler(1),
        make_scaler(2),
        make_scaler(np.ones(2)),
        lambda x: x + 1,
        lambda x: x + 2,
    ]
    functions += [partial(make_scaler, 1), partial(make_scaler, 2)]
    functions += [make_scaler(torch.nn.Parameter(torch.full([2], value))) for value in (1.0, 2.0)]

    assert len(set(map(compute_function_digest, functions))) == len(functions)
    assert compute_function_digest(make_scaler(1)) == compute_function_digest(make_scaler(1))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("always:", "not a policy"),
        ("house_rules.py", "FILE.py:NAME"),
        ("model.pt", "FILE.onnx"),
        ("house_rules.py:CUT", "no function 'CUT'"),
        ("absent.py:teach", "absent.py cannot be imported"),
        ("absent:teach", "No module named 'absent'"),
    ],
)
def test_load_policy_rejects_invalid_spec(spec, message):
    with pytest.raises(ValueError, match=message):
        load_policy(spec)


def test_load_policy_resolves_card_paths_relative_to_card(directory, monkeypatch):
    card = directory / "card.toml"
    card.write_text(
        'policy = "house_rules.py:teach"\nfeatures = ["pretest"]\nactions = [1, 0]\n'
        'trained_on = ["spring.csv", "autumn.csv"]'
    )
    students = {directory / "spring.csv": [1, 2], directory / "autumn.csv": [2, 3]}
    monkeypatch.chdir(directory.parent)

    policy = load_policy(card, fingerprints=students.get)

    candidate = Candidate.bind("mine", policy, ["hints", "pretest"], ["0", "1"])
    assert candidate([[0, 0.8]]).tolist() == [[1, 0]]
    assert candidate.trained_on.tolist() == [1, 2, 3]
    assert set(list_spec_files(str(card))) == {card, directory / "house_rules.py", *students}
    with pytest.raises(ValueError, match="fingerprints="):
        load_policy(card)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("policy = model.zip", "line 1"),
        ("", "policy: Field required"),
        ('policy = "m.zip"\nnormalise = "s.pkl"', "normalise.*keys are.*normalize"),
        ('policy = "m.npz"\nnormalize = "s.pkl"', "only to a .zip"),
        ('policy = "card.toml"', "another card"),
    ],
)
def test_load_policy_rejects_invalid_card(directory, text, message):
    (directory / "card.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"card\.toml.*{message}"):
        load_policy("card.toml")
