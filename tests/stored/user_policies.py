"""User functions of plan-1-functions.zip. The plan holds digests of this source: do not edit it."""

from functools import partial
from pathlib import Path

import numpy as np

from policies import Always, Candidate, Columns, Logged, Network, Onnx, Uniform, declare

NETWORK = Network.load(Path(__file__).with_name("policy-1.npz"))
CANDIDATE = Candidate.bind("dqn", NETWORK, ["x0", "x1"], ["a", "b"])
RULES = [declare(Always("a", ("a", "b"))), Uniform(("a", "b")), Logged(), Columns("p"), Onnx(b"")]


def smooth_network(observations):
    return 0.8 * NETWORK(observations) + 0.1


def mix_policies(observations):
    return np.mean([policy(observations) for policy in [CANDIDATE, *RULES[:2]]], axis=0)


def choose_lowest(compute_q_values, observations):
    return np.eye(2)[compute_q_values(observations).argmin(axis=1)]


invert_network = partial(choose_lowest, NETWORK.q_values)
