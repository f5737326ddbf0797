"""Property-based and round-trip tests of log reading and writing."""

import csv
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planner_plugin.logs import read_logs, read_students, write_logs, write_table
from planner_plugin.tables.formula_escape import escape_formula, unescape_formula
from planner_plugin.text.names import clean_text
from planner_plugin.text.numbers import parse_number

id_strategy = st.text("07aZé键 ,;\t\n\"'=+-@<\\%", min_size=1, max_size=6).filter(
    lambda s: s == clean_text(s)
)
value_strategy = st.floats(-1e6, 1e6, width=32)
decision_strategy = st.tuples(
    st.sampled_from(["WE", "=PS"]), value_strategy, value_strategy | st.just(np.nan)
)
episode_strategy = st.dictionaries(
    id_strategy, st.lists(decision_strategy, min_size=1, max_size=3), min_size=1, max_size=3
)
SUFFIXES = ["csv", "tsv", "parquet", "jsonl"]


@pytest.fixture(scope="module", name="directory")
def make_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


def to_columns(rows):
    names = ["student", "step", "action", "reward", "x"]
    columns = {name: [row[i] for row in rows] for i, name in enumerate(names)}
    return columns | {"propensity": [0.5] * len(rows)}


@given(episode_strategy, st.sampled_from(SUFFIXES), st.randoms())
def test_write_logs_round_trips_shuffled_rows(directory, episodes, suffix, random):
    rows = [(s, t, *row) for s, decisions in episodes.items() for t, row in enumerate(decisions)]
    random.shuffle(rows)
    options = {"rewards": "sum", "features": "x"}
    write_logs(read_logs(to_columns(rows), **options), directory / f"log.{suffix}")

    logs = read_logs(directory / f"log.{suffix}", **options)

    assert sorted(logs.students) == sorted(episodes)
    actions, rewards, x = zip(*(row for s in logs.students for row in episodes[s]), strict=True)
    assert tuple(logs.actions[a] for a in logs.taken) == actions
    assert logs.rewards.tolist() == list(rewards)
    np.testing.assert_array_equal(logs.observations[:, 0], x)


@given(st.lists(id_strategy, min_size=1, max_size=5, unique=True))
def test_write_table_escapes_formula_like_ids(directory, names):
    write_table({"student": names, "=x": np.arange(len(names))}, directory / "students.csv")
    with (directory / "students.csv").open(encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert all(cell[0] not in "=+-@\t" or float(cell) <= 0 for cell in cells)
    assert read_students(directory / "students.csv", ["=x"], {})[0].tolist() == names


@given(st.text("'=-+@ 1a"))
def test_unescape_inverts_escape(text):
    assert unescape_formula(escape_formula(text)) == text


@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_parse_number_accepts_locale_separators(hundredths, separators):
    cell = f"{hundredths / 100:,.2f}".translate(str.maketrans(".,", separators))
    assert parse_number(cell) == hundredths / 100


LOG = b"student,step,action,propensity,reward,x\na,0,WE,0.5,0,1\na,1,PS,0.5,0.4,2\nb,0,PS,0.5,1,3\n"


@given(st.integers(0, len(LOG)), st.integers(0, 9), st.binary(max_size=4))
def test_read_logs_returns_valid_logs_or_rejects_corrupted_file(
    directory, offset, deleted_count, inserted
):
    (directory / "corrupted.csv").write_bytes(
        LOG[:offset] + inserted + LOG[offset + deleted_count :]
    )
    with suppress(ValueError):
        logs = read_logs(directory / "corrupted.csv")
        assert np.isfinite(logs.returns()).all() and np.isfinite(logs.filled).all()
        assert logs.behavior.sum(axis=1) == pytest.approx(1)
        assert ((logs.propensities > 0) & (logs.propensities <= 1)).all()


def test_write_logs_round_trips_every_field(read, tmp_path):
    logs = read(
        "student,semester,policy,policy_propensity,action,reward,level,own_A,own_B\n"
        "a,s1,one,0.25,A,,low,0.1,0.9\na,s2,,,B,2,high,1,0\nb,s2,two,0.5,A,1,,0,1\n"
    )
    write_logs(logs, tmp_path / "reloaded.csv")
    reloaded = read_logs(tmp_path / "reloaded.csv")
    for name in vars(logs).keys() - {"sources"}:
        np.testing.assert_equal(getattr(reloaded, name), getattr(logs, name))


def test_write_table_rejects_unknown_suffix(tmp_path):
    with pytest.raises(ValueError, match=r"end it in \.csv"):
        write_table({"student": ["a"]}, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
