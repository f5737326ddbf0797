"""xAPI statements, offline and live."""

import json

import pytest

from planner_plugin.events import compute_observation
from planner_plugin.events.xapi import parse_duration
from planner_plugin.preparation import prepare_log

MODE_IRI = "https://tutor.example/xapi/mode"
ACTOR = {"mbox": "mailto:ada@example.org"}


def make_statement(number, problem, verb="answered", mode=None, **result):
    return {
        "id": f"abcdef00-0000-4000-8000-{number:012}",
        "actor": ACTOR,
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": f"https://tutor.example/{problem}"},
        "timestamp": f"2026-09-01T10:00:{number:02}Z",
        "result": result,
        "context": {"extensions": {MODE_IRI: mode, "https://tutor.example/xapi/skill": ["a", "b"]}},
    }


VOIDED = make_statement(4, "dice", success=False, duration="PT9H")
STATEMENTS = [
    make_statement(9, "", "voided")
    | {"object": {"objectType": "StatementRef", "id": VOIDED["id"].upper()}},
    make_statement(1, "dice", "launched", mode="WE"),
    make_statement(2, "dice", "asked"),
    make_statement(3, "dice", score={"raw": 3, "min": 0, "max": 4}, duration="PT1M0.5S"),
    make_statement(2, "dice", "asked") | {"timestamp": "2026-09-01T12:00:02+02:00"},
    VOIDED,
    make_statement(5, "urns", mode="PS", success=True),
]
TEXT_BY_LAYOUT = {
    "lines": "\n".join(map(json.dumps, STATEMENTS)),
    "array": json.dumps(STATEMENTS, indent=2),
    "result": json.dumps({"statements": STATEMENTS, "more": ""}),
}


@pytest.mark.parametrize("layout", TEXT_BY_LAYOUT)
def test_prepare_log_skips_duplicate_and_voided_statements(write_file, layout):
    log = prepare_log(write_file(TEXT_BY_LAYOUT[layout], "lrs.json"), columns={"action": MODE_IRI})

    assert log.columns["student"].tolist() == ["ada@example.org"] * 2
    assert log.columns["action"].tolist() == ["WE", "PS"]
    expected = {"last_hints": 1, "last_seconds": 60.5, "last_first_tries": 0.75, "last_errors": 0}
    assert {name: log.columns[name][1] for name in expected} == expected
    assert "1 voided statement, 1 voiding statement, 1 duplicate statement" in log.notes[0]
    observation = compute_observation(log.specification, STATEMENTS[:-1])
    assert observation == {name: log.columns[name][1] for name in observation}


def test_prepare_log_applies_voiding_across_files(write_file):
    files = [
        write_file(json.dumps(STATEMENTS[1:]), "a.json"),
        write_file(json.dumps(STATEMENTS[:1]), "b.json"),
    ]
    assert prepare_log(files, columns={"action": MODE_IRI}).columns["last_seconds"][1] == 60.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": STATEMENTS[1]["id"]}, "row 2: the id .* is that of a different statement"),
        ({"actor": {"name": "Ada"}}, "row 2: actor has no account"),
        ({"result": {"duration": "90"}}, "row 2: result.duration is '90'"),
        ({"result": {"score": {"raw": 7}}}, "row 2, column 'result': '7' is not an outcome"),
        ({"timestamp": "noon"}, "row 2, column 'timestamp': 'noon'"),
        ({"object": []}, "row 2: a property of the statement has a type"),
    ],
)
def test_prepare_log_locates_invalid_statement(write_file, change, message):
    path = write_file(json.dumps([STATEMENTS[1], STATEMENTS[3] | change]), "lrs.json")
    with pytest.raises(ValueError, match=rf"lrs\.json, {message}"):
        prepare_log(path, columns={"action": MODE_IRI})


@pytest.mark.parametrize(
    ("text", "expected"), [("P1W", 604_800), ("P1DT2H", 93_600), ("P0Y0M0DT0H1M2,5S", 62.5)]
)
def test_parse_duration(text, expected):
    assert parse_duration(text) == expected
