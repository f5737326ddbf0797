"""An example client of `eduplanner serve`. Usage: python tutor.py URL STUDENT"""

import sys

import gymnasium as gym
import requests
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from its_env import ACTIONS, FEATURE_NAMES

url, student = sys.argv[1:]
api.set_provider_and_wait(OFREPProvider(url))
env = gym.make("ProbabilityITS-v0")  # Replace with your tutor.


def post_json(route, **body):
    """POST `body` to /v1/`route` for this student, and return the decoded response."""
    response = requests.post(f"{url}/v1/{route}", json={"student": student, **body}, timeout=5)
    response.raise_for_status()  # Every call is idempotent, so it is safe to retry.
    return response.json()


def to_feature_dict(observation):
    """Return the values of `observation` by feature name."""
    return dict(zip(FEATURE_NAMES, observation.tolist(), strict=True))


observation, _ = env.reset(seed=0)
context = EvaluationContext(student, to_feature_dict(observation))
policy = api.get_client().get_string_value("pedagogical-policy", "expert", context)

step, done = 0, False
while not done:
    response = post_json(
        "actions", step=step, observation=to_feature_dict(observation), applied_policy=policy
    )
    observation, reward, done, _, _ = env.step(ACTIONS.index(response["action"]))
    step += 1
post_json("outcomes", reward=reward)
print(f"{student} was taught by {policy} and gained {reward:+.2f}")
