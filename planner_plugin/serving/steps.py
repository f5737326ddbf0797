"""Construction of the step that is stored for a sampled action or for a reported one."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from planner_plugin.data.encoding import Observation
from planner_plugin.plan.sampling import sample_action
from planner_plugin.serving import validation
from planner_plugin.serving.observations import Events, ObservationCodec
from planner_plugin.serving.storage.records import Assignment, Step


class StepRequest(NamedTuple):
    """What a tutor sends about one step.

    Attributes:
        assignment: The stored assignment of the episode.
        step: The step number within the episode.
        observation: Feature values, by name or in the plan's order.
        events: The student's raw events so far, for a plan fitted on a prepared log.
        policy: The policy that the tutor follows.
        available_actions: The actions that the tutor can take. None is all.
    """

    assignment: Assignment
    step: int
    observation: Observation
    events: Events | None
    policy: str
    available_actions: Collection[str] | None


def sample_step(
    codec: ObservationCodec, request: StepRequest, policy: str, uniform_sample: float
) -> Step:
    """Build a step whose action is sampled from `policy`.

    Args:
        codec: The codec of the assignment's plan.
        request: The step's inputs.
        policy: `request.policy` or, while that is paused, the baseline.
        uniform_sample: A number in [0, 1) that determines the action.

    Returns:
        The step, which is not yet stored.
    """
    plan = codec.plan
    if policy not in plan.candidates:
        raise ValueError(f"{policy!r} is not among the policies {', '.join(plan.candidates)}.")
    action_mask = validation.build_action_mask(plan.actions, request.available_actions)
    observation = codec.merge_events(request.observation, request.events)
    state = codec.encode_step(observation)
    index, probabilities = sample_action(plan, policy, state, uniform_sample, action_mask)
    return Step(
        **request.assignment.episode_key,
        step=request.step,
        action=plan.actions[index],
        propensity=float(probabilities[index]),
        probabilities=probabilities.tolist(),
        applied_policy=policy,
        action_mask=action_mask,
        **codec.serialize(observation, state),
    )


def build_reported_step(
    codec: ObservationCodec,
    request: StepRequest,
    action: str,
    propensity: float | Mapping[str, float] | None,
) -> Step:
    """Build a step whose action the tutor selected itself.

    Args:
        codec: The codec of the assignment's plan.
        request: The step's inputs.
        action: The name of the action taken.
        propensity: The probability of `action`, or of every action by name.

    Returns:
        The step, which is not yet stored.
    """
    if propensity is None:
        raise ValueError("Give the propensity of the action, unless it is an override.")
    actions = codec.plan.actions
    action_mask = validation.build_action_mask(actions, request.available_actions)
    propensity, probabilities = validation.check_propensity(
        actions, action, propensity, action_mask
    )
    observation = codec.merge_events(request.observation, request.events)
    return Step(
        **request.assignment.episode_key,
        step=request.step,
        action=action,
        propensity=propensity,
        probabilities=probabilities,
        applied_policy=validation.check_name("applied_policy", request.policy),
        action_mask=action_mask,
        **codec.serialize(observation, codec.encode_step(observation)),
    )
