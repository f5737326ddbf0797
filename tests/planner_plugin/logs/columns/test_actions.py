"""Parsing of the action column."""

import pytest


def test_read_actions_has_order_only_if_declared_or_numeric(read):
    named, numbered = (
        "student,action,reward\na,WE,1\nb,PS,2\n",
        "student,action,reward\na,10,1\nb,2.0,2\n",
    )
    assert (read(named).actions, read(named).has_action_order) == (("PS", "WE"), False)
    assert (read(numbered).actions, read(numbered).has_action_order) == (("2", "10"), True)
    declared = read(named, actions=["WE", "CPS", "ps"])
    assert (declared.taken.tolist(), declared.has_action_order) == ([0, 2], True)
    with pytest.raises(ValueError, match=r"row 3.*'PS' is not among --actions"):
        read(named, actions="WE,CPS")


def test_read_actions_maps_indices_to_declared_names(read):
    logs = read("student,action,reward\na,2,1\nb,0,2\n", actions="WE,PS,CPS")
    assert [logs.actions[a] for a in logs.taken] == ["CPS", "WE"]
