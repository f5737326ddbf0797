"""Grouping of rows into episodes."""

import numpy as np
import pytest

from planner_plugin.logs import read_logs


def test_fill_semesters_uses_file_names(write_file):
    autumn = write_file("student,action,propensity,reward,x\na,WE,0.5,1,7\n", "autumn.csv")
    spring = write_file("X;Student;action;pretest;posttest\n8;a;ps;0,36;0,76\n", "spring.csv")
    logs = read_logs([spring, autumn])
    assert logs.semesters.tolist() == ["autumn", "spring"]
    assert logs.returns() == pytest.approx([1, 0.5])
    assert logs.propensities[0] == 0.5 and logs.has_estimated_propensities
    np.testing.assert_array_equal(logs.observations, np.float32([[7, np.nan], [8, 0.36]]))


def test_read_logs_rejects_duplicate_sources(write_file):
    rows = [f"s{i},WE,{i}\n" for i in range(20)]
    early = write_file("student,action,reward\n" + "".join(rows[:8]), "early.csv")
    late = write_file("student,action,reward\n" + "".join(rows), "late.csv")
    with pytest.raises(ValueError, match="the same log"):
        read_logs([early, early])
    with pytest.raises(ValueError, match=r"Leave early\.csv out"):
        read_logs([early, late])


def test_fill_semesters_rejects_partly_missing_semester(read):
    with pytest.raises(ValueError, match="row 3, column 'semester'"):
        read("student,semester,action,reward\na,2026,WE,0\na,,PS,1\n")
