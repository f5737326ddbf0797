"""Archives, JSON arrays, statistical files, workbooks, and the two readers of delimited text."""

import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import python_calamine

from planner_plugin.tables import limits
from planner_plugin.tables.direct_csv import read_regular_csv
from planner_plugin.tables.headers import ColumnSchema
from planner_plugin.tables.sources import read_table

SCHEMA = ColumnSchema(("student", "action"))
FRAME = pd.DataFrame({"student": ["007", "7"], "action": ["WE", "PS"], "reward": [0.5, np.nan]})
CSV = FRAME.to_csv(index=False)


def assert_matches_frame(path):
    table = read_table(path, SCHEMA, [])
    assert table.get_text("student").map_labels(str).tolist() == ["007", "7"]
    assert table.get_text("action").map_labels(str).tolist() == ["WE", "PS"]
    np.testing.assert_array_equal(table.get_numbers("reward"), FRAME["reward"])


def save_workbook(path, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in {
        "log": [list(FRAME), ["007", "WE", 0.5], ["7", "PS"]],
        **rows_by_sheet,
    }.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("name", ["log.csv.gz", "log.csv.zip"])
def test_read_table_unpacks_archive(tmp_path, name):
    FRAME.to_csv(tmp_path / name, index=False)
    assert_matches_frame(tmp_path / name)


def test_read_table_rejects_archive_with_several_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        for name in ("a.csv", "__MACOSX/._a.csv", "b.csv"):
            archive.writestr(name, CSV)
    with pytest.raises(ValueError, match=r"must hold one file.*Found: a\.csv, b\.csv"):
        read_table(tmp_path / "logs.zip", SCHEMA, [])


def test_read_table_limits_unpacked_size(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacked, above the limit"):
        read_table(write_file(gzip.compress(CSV.encode() * 100), "log.csv.gz"), SCHEMA, [])


@pytest.mark.parametrize("indent", [None, 2])
def test_read_table_reads_json_array(write_file, indent):
    records = json.loads(FRAME.to_json(orient="records"))
    assert_matches_frame(write_file(json.dumps(records, indent=indent), "log.json"))


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_read_table_applies_value_labels_to_text_columns(tmp_path, suffix):
    path, labels = tmp_path / f"log.{suffix}", {"action": {1: "WE", 2: "PS"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(FRAME.assign(action=[1, 2]), str(path), variable_value_labels=labels)
    assert_matches_frame(path)


@pytest.mark.parametrize("name", ["log.sav", "log.dta", "log.zip", "log.csv.gz"])
def test_read_table_rejects_corrupt_file(write_file, name):
    with pytest.raises(ValueError, match=name):
        read_table(write_file(np.random.default_rng(0).bytes(3000), name), SCHEMA, [])


@pytest.mark.parametrize("rows", [[["8", "PS", 1]], [["pupil", "action", "reward"], ["8", "X", 1]]])
def test_read_table_rejects_continuation_sheet(tmp_path, rows):
    with pytest.raises(ValueError, match="sheet 'spring' seems to continue the table in 'log'"):
        read_table(save_workbook(tmp_path / "log.xlsx", spring=rows), SCHEMA, [])


def test_read_table_streams_workbook_with_distant_cell(tmp_path, monkeypatch):
    path = save_workbook(tmp_path / "log.xlsx", notes=[["Notes"]])
    workbook = openpyxl.load_workbook(path)
    workbook["notes"]["ZZ50000"] = "draft"
    workbook.save(path)
    monkeypatch.setattr(python_calamine, "CalamineWorkbook", None)  # It would allocate 1 GiB.
    assert_matches_frame(path)


@pytest.mark.parametrize("title", ["", "Autumn\n"], ids=["regular", "titled"])
def test_read_table_reads_long_cell_up_to_limit(write_file, title):
    template = title + 'student,action,essay\na,WE,"{}"\n'
    table = read_table(write_file(template.format("x" * 300_000)), SCHEMA, [])
    assert len(table.get_text("essay")[0]) == 300_000
    with pytest.raises(ValueError, match="above the limit of 400,000"):
        read_table(write_file(template.format("x" * 400_001)), SCHEMA, [])


@pytest.mark.parametrize(
    ("text", "is_regular"),
    [
        (CSV, True),
        ("\ufeff" + CSV.replace("\n", "\r\n").replace("WE", '"WE"'), True),
        (CSV.replace("\n7", "\n\n7"), False),
        (CSV.replace("\n7", "\n,,\n7"), False),
        (CSV.replace("WE", ' "WE"'), False),
        (CSV + "Total,,0.5\n", False),
        (CSV + "student,action,reward\n", False),
    ],
)
def test_read_regular_csv_declines_rows_that_are_not_data(write_file, text, is_regular):
    assert (read_regular_csv(write_file(text), SCHEMA) is not None) == is_regular
    assert_matches_frame(write_file(text))


@pytest.fixture(params=["json", "xlsx", "frame"])
def read_typed_cells(request, tmp_path):
    """Return a function that reads columns of mixed numbers and text from a typed source."""

    def read_columns(**columns):
        cells = {name: pd.Series(values, dtype=object) for name, values in columns.items()}
        frame = pd.DataFrame(cells).assign(student="a", action="WE")
        path = tmp_path / f"log.{request.param}"
        if request.param == "json":
            frame.to_json(path, orient="records")
        elif request.param == "xlsx":
            frame.to_excel(path, index=False)
        return read_table(frame if request.param == "frame" else path, SCHEMA, [])

    return read_columns


@pytest.mark.parametrize("cells", [["1,125", "2,250"], [0.5, "1,125"]])
def test_read_table_rejects_ambiguous_text_cell(read_typed_cells, cells):
    table = read_typed_cells(reward=cells, pretest=[0.5, 0.25])
    with pytest.raises(ValueError, match="'1,125' could mark decimals or thousands"):
        table.get_numbers("reward")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,5", "1,125", None], [0.5, 1.125, np.nan]),
        (["0,5", 1.125, 2], [0.5, 1.125, 2]),
        (["0,5", "1,125", -2.5e-7], [0.5, 1.125, -2.5e-7]),
        (["0.5", "1,125", 1.125], [0.5, 1125, 1.125]),
        (["1.125", 2, 1.125], [1.125, 2, 1.125]),
    ],
)
def test_read_table_applies_decimal_mark_to_text_cells_only(read_typed_cells, cells, expected):
    table = read_typed_cells(reward=cells, pretest=[1.125] * 3, level=["a, b", 1.5, "0"])
    np.testing.assert_array_equal(table.get_numbers("reward"), expected)
    assert table.get_numbers("pretest").tolist() == [1.125] * 3
    assert table.get_text("level").map_labels(str).tolist() == ["a, b", "1.5", "0"]


def test_read_table_takes_decimal_mark_from_text_cells_of_other_columns(tmp_path):
    FRAME.assign(reward="1,125", pretest="0,5").to_json(tmp_path / "log.json", orient="records")
    assert read_table(tmp_path / "log.json", SCHEMA, []).get_numbers("reward")[0] == 1.125


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize("indent", [None, 2])
def test_read_table_rejects_json_table_in_one_object(tmp_path, orient, indent):
    FRAME.to_json(tmp_path / "log.json", orient=orient, indent=indent)
    with pytest.raises(ValueError, match="one object per row"):
        read_table(tmp_path / "log.json", SCHEMA, [])


def test_read_table_reads_single_json_row_with_nested_value(tmp_path):
    (tmp_path / "log.json").write_text('{"student": "a", "action": "WE", "data": [{"x": 1}]}')
    assert len(read_table(tmp_path / "log.json", SCHEMA, [])) == 1


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_read_table_reads_student_codes_instead_of_value_labels(tmp_path, suffix):
    path, labels = tmp_path / f"log.{suffix}", {"Student": {1: "Ann", 2: "Ann"}}
    write = getattr(pyreadstat, f"write_{suffix}")
    write(
        pd.DataFrame({"Student": [1, 2], "action": "WE"}), str(path), variable_value_labels=labels
    )
    assert read_table(path, SCHEMA, []).get_text("student").map_labels(str).tolist() == ["1", "2"]


def test_read_table_formats_large_numeric_id_without_exponent(tmp_path):
    pyreadstat.write_sav(FRAME.assign(student=[1e16, 1e16 + 2]), str(tmp_path / "log.sav"))
    students = read_table(tmp_path / "log.sav", SCHEMA, []).get_text("student")
    assert students.map_labels(str).tolist() == ["10000000000000000", "10000000000000002"]


@pytest.mark.parametrize("spss_format", ["TIME8", "TIME11.2", "DTIME11", "MTIME8"])
def test_read_table_converts_spss_duration_to_seconds(tmp_path, spss_format):
    path, seconds = tmp_path / "log.sav", [90.5, 100_000, -30, np.nan]
    frame = pd.DataFrame({"student": "a", "action": "WE", "duration": seconds})
    pyreadstat.write_sav(frame, str(path), variable_format={"duration": spss_format})
    np.testing.assert_array_equal(read_table(path, SCHEMA, []).get_numbers("duration"), seconds)
