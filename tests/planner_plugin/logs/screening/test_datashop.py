"""Raw DataShop exports, and their converter in examples/datashop.py."""

import runpy

import pytest
import typer

from planner_plugin.logs import read_logs

EXPORT = """\
Row|Sample|Anon Student Id|Problem Name|Problem View|Problem Start Time|Problem End Time|\
Latency (sec)|Hints|Incorrects|Avg Assistance Score|Correct First Attempts|Condition|KCs|KCs
1|All Data|Stu_1|p2|1|2026-09-01 10:20:00|2026-09-01 10:25:00|300|9|9|9|0|WE|1|2
2|All Data|Stu_1|warm-up|1|.|2026-09-01 10:01:00|.|4|1|2.5|1|.|1|2
3|All Data|Stu_1|p1|1|2026-09-01 10:10:00|2026-09-01 10:12:00|120|2|3|1.5|2|PS|1|2
4|Class A|Stu_1|p1|1|2026-09-01 10:10:00|2026-09-01 10:12:00|120|2|3|1.5|2|PS|1|2
5|All Data|Stu_2|p1|1|2026-09-01 10:10:00|2026-09-01 10:11:00|60|7|0|7|3|WE|1|2
""".replace("|", "\t")


@pytest.fixture
def convert_export(repository):
    return runpy.run_path(str(repository / "examples" / "datashop.py"))["main"]


def test_convert_export_builds_lagged_features(convert_export, write_file, tmp_path):
    convert_export(write_file(EXPORT, "export.txt"), tmp_path / "out.csv")
    scores = write_file(
        "student,pretest,posttest\nStu_1,0.36,0.76\nStu_2,0.75,0.65\n", "scores.csv"
    )

    logs = read_logs(tmp_path / "out.csv", scores=scores)

    values_by_feature = dict(zip(logs.features, logs.observations.T.tolist(), strict=True))
    assert [logs.actions[a] for a in logs.taken] == ["PS", "WE", "WE"]
    assert values_by_feature["last_hints"] == [4, 2, 0]
    assert values_by_feature["mean_hints"] == [4, 3, 0]
    assert values_by_feature["mean_seconds"] == [0, 120, 0]
    assert logs.returns() == pytest.approx([0.5, -0.2])


def test_convert_export_rejects_truncated_input_and_overwriting(
    convert_export, write_file, tmp_path
):
    export = write_file(EXPORT[:-20], "export.txt")
    with pytest.raises(typer.BadParameter, match=r"row 6 has .* cut off"):
        convert_export(export, tmp_path / "out.csv")
    with pytest.raises(typer.BadParameter, match="overwritten"):
        convert_export(export, export)


def test_read_logs_excludes_post_decision_datashop_columns(read):
    log = (
        "Row\tAnon Student Id\tSelection\tAction\tCondition\tHints\tProblem View\treward\n"
        "1\ts1\tok\tButtonPressed\tWE\t2\t1\t.\n2\ts1\tok\tUpdateTable\tPS\t.\t2\t1\n"
    )
    with pytest.raises(ValueError, match="event in the interface"):
        read(log, columns={"student": "Anon Student Id"})
    logs = read(log, columns={"student": "Anon Student Id", "action": "Condition"})
    assert (logs.actions, logs.features) == (("PS", "WE"), ("Problem View",))
    assert any("lagged" in note and "Hints" in note for note in logs.notes)
