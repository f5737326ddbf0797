import pytest

LOG_CSV = """Id,action,propensity,reward,hints,own_WE,own_PS,junk
ann,WE,0.5,0,1,1,0,5
ann,PS,0.5,0.6,2,1,0,6
bo,PS,0.5,0.2,3,0,1,7
cy,WE,0.5,,1,1,0,8
"""
READ_OPTIONS = ["--column", "student=Id", "--ignore", "junk", "--actions", "WE,PS,CPS"]


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "log.csv").write_text(LOG_CSV)
    return tmp_path / "log.csv"


def test_inspect_json_summarizes_log(run_cli, log_path):
    policies = ["--policy", "own=columns:own_", "--policy", "even=uniform"]
    inspection = run_cli("inspect", log_path, *READ_OPTIONS[:4], *policies, "--json").json
    assert (inspection["students"], inspection["decisions"], inspection["left"]) == (3, 4, ["cy"])
    assert (inspection["features"], inspection["actions"]) == (["hints"], ["PS", "WE"])
    assert inspection["mean_return"] == pytest.approx(0.4)
    assert inspection["columns"]["junk"] == "ignored"
    assert inspection["taxonomy"] == {"hints": "student-centric"}
    assert inspection["policies"]["own"]["effective_decisions"] == pytest.approx(3)


def test_inspect_prints_attrition_and_missing_overlap(run_cli, log_path):
    lines = run_cli(
        "inspect", log_path, *READ_OPTIONS, "--policy", "new=always:CPS"
    ).stdout.splitlines()
    assert "Left before the outcome: 1 (cy)" in lines
    assert ["new", "0.0%", "0", "CPS", "100%"] in [line.split() for line in lines]


def test_miscalibrated_propensities_are_reported_by_inspect_and_rejected_by_evaluate(
    run_cli, log_path
):
    rows = (f"s{index},{'WE' if index % 10 else 'PS'},0.5,{index % 7}\n" for index in range(200))
    log_path.write_text("student,action,propensity,reward\n" + "".join(rows))
    assert "PS was taken in 10%" in run_cli("inspect", log_path).stdout
    assert "do not fit" in run_cli("evaluate", log_path, "--policy", "even=uniform", code=2).stderr


def test_inspect_exits_2_on_missing_student_column(run_cli, log_path):
    assert "--column student=" in run_cli("inspect", log_path, code=2).stderr
