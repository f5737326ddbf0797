"""Selection and encoding of feature columns."""

import pytest


def test_read_logs_infers_feature_types(read):
    logs = read(
        "student,action,reward,name,empty,grade,passed,same,x,x\n"
        "a,WE,1,Ann,,K,yes,5,1,1\nb,PS,2,Bo,,1,No,5,,2\nc,PS,3,Cy,,k,TRUE,5,3,3\n"
    )
    assert logs.features == ("grade=1", "grade=K", "passed", "same", "x", "x (2)")
    assert logs.filled.T.tolist() == [
        [0, 1, 0],
        [1, 0, 1],
        [1, 0, 1],
        [5] * 3,
        [1, 2, 3],
        [1, 2, 3],
    ]
    notes = " ".join(logs.notes)
    assert ": name." in notes and ": empty." in notes and "Ann" not in notes


def test_read_logs_applies_features_and_ignore_options(read):
    log = "student,action,reward,x,y,z\na,WE,1,1,2,3\n"
    assert read(log, features=["z", "X"]).observations.tolist() == [[3, 1]]
    assert read(log, ignore="y").features == ("x", "z")
    assert read(log, ignore="x,y,z").observations.shape == (1, 0)
    for options in ({"features": "w"}, {"ignore": "w"}, {"columns": {"pretest": "w"}}):
        with pytest.raises(ValueError, match="no column 'w'"):
            read(log, **options)
    with pytest.raises(ValueError, match="not a feature"):
        read(log, features="reward")


def test_read_logs_excludes_policy_columns_from_features(read):
    log = "student,action,reward,own_WE,own_PS,n_WE,n_PS\na,WE,1,0.2,0.8,1,3\nb,PS,2,1,0,0,0\n"
    logs = read(log)
    assert logs.features == ("n_WE", "n_PS")
    assert logs.columns["own_PS"].tolist() == [0.8, 0]
    with pytest.raises(ValueError, match=r"row 2, column 'n_<action>'.*add up to 1"):
        read(log, policy_columns=["n_"])
