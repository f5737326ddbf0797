"""Permutation test: shuffle outcomes between students, and count statistically significant gains.

    python examples/placebo.py LOGS NAME=SPEC...

No policy has an effect on shuffled outcomes, so the false positive rate should be at most about 5%.
"""

import sys
from dataclasses import replace

import numpy as np

from planner_plugin import EduPlanner, read_logs
from policies import load_policy

PERMUTATION_COUNT = 100

logs = read_logs(sys.argv[1])
logs = logs.subset(logs.has_outcome)
specs = (argument.split("=", 1) for argument in sys.argv[2:])
planner = EduPlanner({name: load_policy(spec) for name, spec in specs})

claims = np.zeros(2, int)
for seed in range(PERMUTATION_COUNT):
    rewards = np.zeros(len(logs.rewards))
    rewards[logs.ends] = np.random.default_rng(seed).permutation(logs.returns())
    findings = planner.fit(replace(logs, rewards=rewards)).findings
    any_significant = any(
        gain.claimed for gain in [findings.plan, findings.best_single, *findings.subgroups]
    )
    claims += [findings.plan.claimed, any_significant]
print(
    f"Of {PERMUTATION_COUNT} shuffles, {claims[0]} claim a gain for the plan, "
    f"and {claims[1]} for anyone."
)
