"""Formatting variants of a file give the same logs as the clean file, or a specific error."""

import json

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from planner_plugin.logs import read_logs, read_students
from planner_plugin.tables import limits
from planner_plugin.text.numbers import parse_number

HEADER = ["student", "step", "action", "propensity", "reward", "seconds", "level"]
ROWS = [
    ["007", 0, "WE", 0.5, 0, 1200.5, "low"],
    ["007", 1, "PS", 0.5, 0.6, 30, "high"],
    ["7", 0, "WE", 0.5, -0.3, None, "low"],
    ["Zoë", 0, "PS", 0.5, 0.3, 4000, "high"],
]
CLEAN_CSV = "".join(
    ",".join("" if c is None else str(c) for c in r) + "\n" for r in [HEADER, *ROWS]
)
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def assert_matches_clean_logs(logs):
    assert logs.students.tolist() == ["007", "7", "Zoë"]
    assert [logs.actions[a] for a in logs.taken] == ["WE", "PS", "WE", "PS"]
    assert logs.rewards == pytest.approx([0, 0.6, -0.3, 0.3])
    assert logs.propensities.tolist() == [0.5] * 4
    state = dict(zip(map(str.lower, logs.features), logs.observations.T.tolist(), strict=True))
    np.testing.assert_equal(
        state,
        {
            "seconds": [1200.5, 30, np.nan, 4000],
            "level=high": [0, 1, 0, 1],
            "level=low": [1, 0, 1, 0],
        },
    )


EQUIVALENT_CSVS = {
    "clean": CLEAN_CSV,
    "windows lines": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac lines": CLEAN_CSV.replace("\n", "\r"),
    "no last newline": CLEAN_CSV.rstrip(),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "decimal commas": SEMICOLON_CSV,
    "thousands points": SEMICOLON_CSV.replace("1200", "1.200").replace("4000", "4.000"),
    "thousands spaces": SEMICOLON_CSV.replace("1200", "1\xa0200"),
    "thousands commas": CLEAN_CSV.replace("4000", '"4,000"'),
    "sep line": "sep=;\n" + SEMICOLON_CSV,
    "title": 'Autumn 2026, all classes\n\n"Exported by",admin\n' + CLEAN_CSV,
    "blank rows": CLEAN_CSV.replace("\n7", "\n\n  \n,,,,,,\n7") + "\n\n",
    "total": CLEAN_CSV + "Total,1,,2,0.6,5230.5,\n",
    "repeated header": CLEAN_CSV.replace("\n7", "\n" + ",".join(HEADER) + "\n7"),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "row index": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN_CSV.splitlines(True))),
    "capitals": CLEAN_CSV.replace(",".join(HEADER), ",".join(HEADER).upper()),
    "action spelling": CLEAN_CSV.replace("7,0,WE,0.5,-", "7,0,we ,0.5,-"),
    "percentages": CLEAN_CSV.replace(",0.5,", ",50%,"),
    "minus sign": CLEAN_CSV.replace("-0.3", "−0.3"),
    "missing-value markers": CLEAN_CSV.replace(",,", ",NA,").replace("0.5,0,", "0.5,.,"),
    "decomposed accents": CLEAN_CSV.replace("ë", "e\u0308"),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN_CSV.splitlines()),
    "row order": "\n".join(CLEAN_CSV.splitlines()[:1] + CLEAN_CSV.splitlines()[:0:-1]),
}


@pytest.mark.parametrize("name", EQUIVALENT_CSVS)
def test_read_logs_ignores_formatting_variants(read, name):
    assert_matches_clean_logs(read(EQUIVALENT_CSVS[name]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_logs_detects_encoding(write_file, encoding):
    assert_matches_clean_logs(read_logs(write_file(CLEAN_CSV, "log [copy].TXT", encoding)))


def test_read_logs_prefers_utf8(read):
    assert "键称酷蹈" in read(CLEAN_CSV.replace("Zoë", "键称酷蹈")).students


def test_read_logs_keeps_student_named_total(read):
    assert "Total" in read(CLEAN_CSV.replace("Zoë", "Total")).students


def test_read_logs_accepts_data_frames():
    assert_matches_clean_logs(read_logs(pd.DataFrame(ROWS, columns=HEADER)))
    assert_matches_clean_logs(
        read_logs(pd.DataFrame(ROWS, columns=HEADER).convert_dtypes().set_index("student"))
    )
    assert_matches_clean_logs(read_logs(pl.DataFrame(ROWS, schema=HEADER, orient="row")))


def test_read_logs_accepts_parquet_and_json_lines(tmp_path, write_file):
    pd.DataFrame(ROWS, columns=HEADER, index=[4, 2, 9, 1]).to_parquet(tmp_path / "log [1].parquet")
    assert_matches_clean_logs(read_logs(tmp_path / "log [1].parquet"))
    records = [{k: v for k, v in zip(HEADER, row, strict=True) if v is not None} for row in ROWS]
    assert_matches_clean_logs(
        read_logs(write_file("\n".join(map(json.dumps, records)), "log.jsonl"))
    )


def test_read_logs_selects_worksheet_with_required_columns(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet("log")
    for row in [["Autumn"], [], HEADER, *ROWS]:
        sheet.append(row)
    workbook.save(tmp_path / "log.xlsx")
    assert_matches_clean_logs(read_logs(tmp_path / "log.xlsx"))

    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "log.xlsx")
    with pytest.raises(ValueError, match="could each be the table"):
        read_logs(tmp_path / "log.xlsx")


INVALID_CSV_BY_MESSAGE = {
    "row 5 has 4 cells.*cut off": CLEAN_CSV.rsplit(",", 3)[0],
    "row 5 cannot be split.*cut off": CLEAN_CSV.rsplit(",", 1)[0] + ',"hi',
    "row 3 has 8 cells.*unquoted": CLEAN_CSV.replace("0.6", "0,6"),
    "row 3, column 'seconds': inf": CLEAN_CSV.replace(",30,", ",Infinity,"),
    "row 3, column 'reward': inf": CLEAN_CSV.replace("0.6", "1e999"),
    "row 5, column 'reward': 'about 1' is not a number": "Title\n\n"
    + CLEAN_CSV.replace("0.6", "about 1"),
    "row 3, column 'seconds': '#DIV/0!'": CLEAN_CSV.replace(",30,", ",#DIV/0!,"),
    "row 3, column 'action'.*missing": CLEAN_CSV.replace("1,PS", "1,"),
    "row 4, column 'student'.*missing": CLEAN_CSV.replace("\n7", "\n"),
    "row 3, column 'step'.*twice.*row 2": CLEAN_CSV.replace("007,1", "007,0"),
    "decimals or thousands": "student;action;reward\na;WE;1,250\nb;PS;2\n",
    "no column 'student'.*Did you mean 'studnt'.*--column": CLEAN_CSV.replace("student", "studnt"),
    "columns 5 and 6 are both read as 'reward'": CLEAN_CSV.replace("seconds", "Reward"),
    "has no outcome.*--scores": CLEAN_CSV.replace("reward", "points"),
    "no rows": CLEAN_CSV.splitlines()[0],
    "is empty": "",
}


@pytest.mark.parametrize("message", INVALID_CSV_BY_MESSAGE)
def test_read_logs_reports_error_location(read, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        read(INVALID_CSV_BY_MESSAGE[message])


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.xlsx", "log.jsonl"])
def test_read_logs_rejects_corrupt_files(write_file, name):
    with pytest.raises(ValueError, match=name):
        read_logs(write_file(np.random.default_rng(0).bytes(3000), name))


@pytest.mark.parametrize(
    "limit",
    [
        "MAX_FILE_BYTES",
        "MAX_COLUMN_COUNT",
        "MAX_CELL_COUNT",
        "MAX_ROW_CHARACTERS",
        "MAX_ACTION_COUNT",
    ],
)
def test_read_logs_enforces_size_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(ValueError, match="above the limit of 1"):
        read(CLEAN_CSV)


def test_read_logs_parses_decimal_comma_after_sample(read):
    rows = "".join(f"s{i};A;0\n" for i in range(3000))
    assert read(f"student;action;reward\n{rows}z;B;0,37\n").rewards[-1] == 0.37


@pytest.mark.parametrize(
    ("cell", "decimal_mark", "expected"),
    [
        *[("1,234", ".", 1234), ("1,234", ",", 1.234), ("1,234", None, None)],
        *[("1.234", ",", 1234), ("1.234", None, 1.234), ("0.123", ",", 0.123)],
        *[("1.234,5", ".", 1234.5), ("12,5 %", None, 0.125), ("1_2", ".", None)],
    ],
)
def test_parse_number_resolves_decimal_mark(cell, decimal_mark, expected):
    assert parse_number(cell, decimal_mark) == expected


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("9", "10"),
        ("2026-01-31T23:00:00+02:00", "2026-01-31 22:00:00Z"),
        ("31/01/2026 9:00", "01/02/2026 8:00"),
        ("1/31/2026 11:00 AM", "1/31/2026 1:00 PM"),
        ("31 Jan 2026", "1 Feb 2026"),
        ("9:59:59", "10:00:00"),
    ],
)
def test_read_logs_orders_steps_by_timestamp(read, early, late):
    logs = read(f"student,step,action,reward\na,{late},B,1\na,{early},A,\n")
    assert logs.taken.tolist() == [0, 1]


def test_read_logs_rejects_ambiguous_date_order(read):
    with pytest.raises(ValueError, match="day or the month first"):
        read("student,step,action,reward\na,01/02/2026,A,0\na,02/01/2026,B,1\n")


def test_read_students_matches_columns_by_name_in_file_order(write_file):
    path = write_file("Level;Id;extra;Seconds\nHIGH;9;x;1,5\nother;007;y;\n")
    features, categories = ["seconds", "level=high", "level=low"], {"level": ("high", "low")}
    ids, initial_observations = read_students(path, features, categories, columns={"student": "id"})
    assert ids.tolist() == ["9", "007"]
    np.testing.assert_array_equal(initial_observations, [[1.5, 1, 0], [np.nan] * 3])


def test_read_students_rejects_missing_features_and_duplicate_ids(write_file):
    with pytest.raises(ValueError, match=r"no column hints.*Did you mean 'hint'"):
        read_students(write_file("student,hint\na,1\n"), ["hints"], {})
    with pytest.raises(ValueError, match=r"row 3: student 'a' is also in log\.csv, row 2"):
        read_students(write_file("student,hints\na,1\na,2\n"), ["hints"], {})
