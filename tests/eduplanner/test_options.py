import pytest

from eduplanner.options import load_policies
from policies import Uniform


@pytest.mark.parametrize(
    ("pairs", "message"),
    [(["a=uniform", " a =logged"], "twice"), (["uniform"], "NAME=SPEC"), (["a="], "NAME=SPEC")],
)
def test_load_policies_rejects_malformed_or_duplicate_pairs(pairs, message):
    with pytest.raises(ValueError, match=message):
        load_policies(pairs)


def test_load_policies_maps_expert_to_uniform():
    assert isinstance(load_policies(["e=expert"])["e"], Uniform)
