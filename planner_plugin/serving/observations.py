"""Conversion of a request's observation and events to the state that is stored."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.encoding import Observation, map_features_to_columns, normalize_key
from planner_plugin.events import FeatureSpecification, compute_observation
from planner_plugin.plan import Plan
from planner_plugin.serving.validation import check_probability
from planner_plugin.text.names import format_names
from policies import Columns

Events = Sequence[Mapping[str, Any]]


class ObservationCodec:
    """Reads and serializes the observations of one plan.

    Args:
        plan: Defines the features.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._verbatim_columns = list_verbatim_columns(plan)
        self._column_by_feature = map_features_to_columns(list(plan.categories), plan.categories)
        names = (*plan.features, *self._verbatim_columns)
        self._known_keys = set(map(normalize_key, names))
        text = plan.feature_specification
        self._specification = FeatureSpecification.from_json(text) if text else None

    def merge_events(self, observation: Observation, events: Events | None) -> Observation:
        """Return `observation` with the features that are computed from `events`, if any."""
        if events is None:
            return observation
        if self._specification is None:
            raise ValueError(
                "The plan was not fitted on a log from `eduplanner prepare`, so it cannot read "
                "events. Send the features by name."
            )
        if not isinstance(observation, Mapping | None):
            raise ValueError("Beside events, give the other features by name, not as an array.")
        computed = compute_observation(self._specification, events)
        return {
            **(observation or {}),
            **{f: computed[f] for f in self.plan.features if f in computed},
        }

    def encode_step(self, observation: Observation) -> NDArray:
        """Encode a step's observation, whose missing values a policy would impute silently.

        Raises:
            ValueError: If `observation` names no feature, or omits one and has an unknown key.
        """
        state = self.plan.encode(observation)
        is_missing = np.isnan(state)
        if not is_missing.any() or not isinstance(observation, Mapping | None):
            return state
        names = list(map(str, observation or ()))
        keys = set(map(normalize_key, names))
        unknown_names = [name for name in names if normalize_key(name) not in self._known_keys]
        omitted_columns = dict.fromkeys(
            column
            for feature in (self.plan.features[index] for index in np.flatnonzero(is_missing))
            for column in [self._column_by_feature.get(feature, feature)]
            if keys.isdisjoint([normalize_key(feature), normalize_key(column)])
        )
        if omitted_columns and (unknown_names or not names):
            unknown = f", and has {format_names(unknown_names):.200}" if unknown_names else ""
            raise ValueError(
                f"The observation lacks {format_names(omitted_columns)}{unknown}. Give each "
                "feature by its name at the top level, with null for a missing value."
            )
        return state

    def serialize(self, observation: Observation, state: NDArray) -> dict[str, Any]:
        """Return the `ObservationEntry` fields, omitting values that the plan does not read."""
        values_by_name = observation if isinstance(observation, Mapping) else {}
        raw_values = {
            name: str(values_by_name[name])
            for name in self._verbatim_columns
            if values_by_name.get(name) is not None
        }
        for name in raw_values.keys() - self.plan.categories.keys():
            check_probability(name, raw_values[name])
        return {
            "observation": np.asarray(state, "<f4").tobytes(),
            "verbatim": json.dumps(raw_values) if raw_values else "{}",
        }


def list_verbatim_columns(plan: Plan) -> list[str]:
    """List the columns whose raw values are stored for `plan`.

    Returns:
        The text features, which may have unseen levels, and the inputs of `columns:` policies.
    """
    column_policies = [c.policy for c in plan.candidates.values() if isinstance(c.policy, Columns)]
    return [
        *plan.categories,
        *(policy.prefix + action for policy in column_policies for action in plan.actions),
    ]
