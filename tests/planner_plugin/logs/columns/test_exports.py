"""Parsing of logs from `eduplanner export`."""

import pytest

EXPORT = """student,course,semester,step,action,propensity,reward,policy,policy_propensity,\
plan,subgroup,reason,applied_policy,explored,recorded_at,hints
a,x,s2,0,WE,1,,one,0.9,001,K1,match,one,false,2026-01-01,1
a,x,s2,1,WE,1,0.5,one,0.9,001,K1,match,two,false,2026-01-01,2
a,y,s2,0,PS,1,0.1,two,0.1,001,K1,explore,,true,2026-01-02,3
b,x,s2,,,,0.3,one,0.9,001,K2,match,,false,2026-01-01,4
"""


def test_read_logs_parses_export_columns(read):
    logs = read(EXPORT)
    assert (logs.features, logs.lengths.tolist()) == (("hints",), [2, 1])
    assert logs.assigned_policies.tolist() == ["one", "two"]
    assert logs.assigned_propensities.tolist() == [0.9, 0.1]
    assert (logs.plans.tolist(), logs.applied_policies.tolist()) == (["001", "001"], ["two", ""])
    assert "left out 1 student" in logs.notes[0]
    assert read(EXPORT, assignments_only=True).returns() == pytest.approx([0.5, 0.1, 0.3])
