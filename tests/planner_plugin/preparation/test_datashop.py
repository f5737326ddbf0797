"""The three DataShop exports of one set of transactions give the same decisions."""

import pytest

from planner_plugin.events import FeatureSpecification
from planner_plugin.preparation import prepare_log

DAY = "2026-09-01 10:"
TRANSACTIONS = f"""\
Sample Name|Anon Student Id|Time|Duration (sec)|Level (Unit)|Problem Name|Problem View|\
Attempt At Step|Outcome|Action|Action|Input|Condition Name|Condition Type|Condition Name|\
Condition Type|KC (Single-KC)|KC (Default)|KC (Default)
All|S|{DAY}02:00|20|u|p|2|1|CORRECT|Type|.|5" tall|PS|format|A|class|Single-KC|a|
All|S|{DAY}00:10|10|u|p|1|1|HINT|Click|.|"open|WE|format|A|class|Single-KC|a|b
All|S|{DAY}00:20|10|u|p|1|2|INCORRECT|Type|.|"1" or 2|A|class|WE|format|Single-KC|a|b
All|S|{DAY}00:30|10|u|p|1|3|CORRECT|Type|.|close"|WE|format|A|class|Single-KC|a|b
All|S|{DAY}01:00|30|u|p|1|1|CORRECT|Type|.|3|WE|format|A|class|Single-KC|b|
All|S|{DAY}03:00|.|v|p|1|1|CORRECT|Type|.|4|WE|format|A|class|Single-KC|a|
Subset|S|{DAY}00:10|10|u|p|1|1|HINT|Click|.|"open|WE|format|A|class|Single-KC|a|b
""".replace("|", "\t")
STEPS = f"""\
Anon Student Id|Problem Hierarchy|Problem Name|Problem View|First Transaction Time|Step End Time|\
Step Duration (sec)|First Attempt|Incorrects|Hints|Condition|KC (Default)
S|"Unit u, Section 1"|p|1|{DAY}00:10|{DAY}00:30|30|hint|1|1|WE|a~~b
S|"Unit u, Section 1"|p|1|{DAY}01:00|{DAY}01:00|30|correct|0|0|WE|b
S|"Unit u, Section 1"|p|2|{DAY}02:00|{DAY}02:00|20|correct|0|0|PS|a
S|Unit v|p|1|{DAY}03:00|{DAY}03:00|.|correct|0|0|WE|a
""".replace("|", "\t")
PROBLEMS = f"""\
Anon Student Id|Problem Hierarchy|Problem Name|Problem View|Problem Start Time|Problem End Time|\
Latency (sec)|Hints|Incorrects|Steps|Correct First Attempts|Condition|KC List (Default)
S|Unit u|p|1|{DAY}00:00|{DAY}01:00|60|1|1|2|1|WE|a, b
S|Unit u|p|2|{DAY}01:00|{DAY}02:00|20|0|0|1|1|PS|a
S|Unit v|p|1|.|{DAY}03:00|.|0|0|1|1|WE|a
""".replace("|", "\t")


@pytest.mark.parametrize("title", ["", "Exported on Monday\n"], ids=["regular", "titled"])
@pytest.mark.parametrize("export", [TRANSACTIONS, STEPS, PROBLEMS], ids=["tx", "step", "problem"])
def test_prepare_log_reads_each_export(write_file, export, title):
    log = prepare_log(write_file(title + export, "export.txt")).columns
    assert log["action"].tolist() == ["WE", "PS", "WE"]
    assert log["mean_accuracy"] == pytest.approx([0, 1 / 2, 2 / 3])
    assert log["mean_hints"].tolist() == log["mean_errors"].tolist() == [0, 1, 0.5]
    assert log["last_seconds"].tolist() == [0, 60, 20]


@pytest.mark.parametrize("export", [TRANSACTIONS, STEPS], ids=["tx", "step"])
def test_prepare_log_merges_skill_columns(write_file, export):
    specification = FeatureSpecification(skills=("a", "b"))
    log = prepare_log(write_file(export, "export.txt"), specification=specification).columns
    assert (log["steps_on_a"].tolist(), log["steps_on_b"].tolist()) == ([0, 1, 2], [0, 2, 2])


def test_prepare_log_excludes_step_that_ends_after_decision(write_file):
    log = prepare_log(write_file(STEPS.replace("00:30", "02:30"), "export.txt")).columns
    assert log["mean_hints"].tolist() == [0, 0, 0.5]


def test_prepare_log_requires_choice_among_condition_types(write_file):
    export = write_file(TRANSACTIONS.replace("PS\tformat\tA", "PS\tformat\tB"), "export.txt")
    with pytest.raises(ValueError, match="several types of condition: format, class"):
        prepare_log(export)
    assert prepare_log(export, columns={"action": "class"}).columns["action"].tolist() == [*"ABA"]


def test_prepare_log_rejects_missing_problem_view(write_file):
    with pytest.raises(ValueError, match="row 4, column 'Problem View': it is missing"):
        prepare_log(write_file(STEPS.replace("p\t2", "p\t."), "export.txt"))
