"""A named policy, bound to the features and actions of a log."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from policies import serialization
from policies.fixed import Always, Columns, Logged, Uniform, UnresolvedFunction
from policies.hashing import matches_digest
from policies.interface import Policy, declare
from policies.network import Fold, Network
from policies.onnx_model import Onnx
from policies.probes import Probe
from policies.stored_names import register_stored_names

PROBABILITY_SUM_TOLERANCE = 1e-3  # Absolute. It accepts rounded rows, such as 3 * 0.3333.


@register_stored_names(
    "Candidate",
    {
        "name": "name",
        "policy": "policy",
        "features": "features",
        "actions": "actions",
        "inputs": "feature_indices",
        "outputs": "action_indices",
        "trained_on": "trained_on",
        "needs_action_order": "needs_action_order",
        "settings": "settings",
        "arrays": "arrays",
    },
)
@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """A policy that maps a log's features to validated probabilities. Create one with `bind`.

    Attributes:
        name: The user's name for the policy.
        policy: The wrapped callable.
        features: The log's feature names.
        actions: The log's action names.
        feature_indices: The index in `features` of each policy input.
        action_indices: The index in `actions` of each policy output.
        trained_on: (students,), fingerprints of training episodes, excluded from evaluation.
        needs_action_order: Whether the policy names no actions, and so relies on the log's order.
        settings: JSON values that, with `arrays`, determine the policy's behavior.
        arrays: The model weights, if any.
        probe: For a function loaded from a plan, its recorded outputs.
    """

    name: str
    policy: Policy
    features: tuple[str, ...]
    actions: tuple[str, ...]
    feature_indices: NDArray
    action_indices: NDArray
    trained_on: NDArray
    needs_action_order: bool
    settings: dict[str, Any]
    arrays: dict[str, NDArray]
    probe: Probe | None = None

    @classmethod
    def bind(
        cls, name: str, policy: Policy, features: Sequence[str], actions: Sequence[str]
    ) -> Self:
        """Match a policy's feature and action names to those of a log.

        Args:
            name: The candidate's name.
            policy: The policy to bind.
            features: The log's feature names.
            actions: The log's action names.

        Returns:
            The bound candidate.

        Raises:
            ValueError: If `policy` is not callable, or has an unknown or duplicate name.
        """
        if isinstance(policy, Candidate):
            policy = declare(
                policy.policy,
                features=policy.settings["features"],
                actions=policy.settings["actions"],
                trained_on=policy.trained_on,
            )
        declared = declare(policy)
        policy, features, actions = declared.policy, tuple(features), tuple(actions)
        if not callable(policy):
            raise ValueError(
                f"Policy {name!r} is a {type(policy).__name__}, which cannot be called. Give a "
                "function, load_policy(SPEC), or from_sb3(model) for a DQN in memory."
            )
        ignores_features = isinstance(policy, Always | Uniform | Logged | Columns)
        feature_indices = _find_indices(
            name, "feature", () if ignores_features else declared.features or features, features
        )
        action_indices = _find_indices(name, "action", declared.actions or actions, actions)
        policy_actions = tuple(actions[index] for index in action_indices)
        if isinstance(policy, Always):
            (index,) = _find_indices(name, "action", [policy.action], policy_actions)
            policy = Always(policy_actions[index], policy_actions)
        elif isinstance(policy, Uniform | Onnx):
            policy = replace(policy, actions=policy_actions)
        settings, arrays = serialization.pack_policy(policy)
        settings |= {
            "features": [features[i] for i in feature_indices],
            "actions": list(policy_actions),
        }
        return cls(
            name=name,
            policy=policy,
            features=features,
            actions=actions,
            feature_indices=feature_indices,
            action_indices=action_indices,
            trained_on=declared.trained_on,
            needs_action_order=not (ignores_features or declared.actions),
            settings=settings,
            arrays=arrays,
        )

    def __repr__(self) -> str:
        return f"Candidate({self.name!r}, {self.kind}, {self.sha256[:12]})"

    @property
    def kind(self) -> str:
        """One of always, uniform, logged, columns, network, onnx and function."""
        return self.settings["kind"]

    @property
    def sha256(self) -> str:
        """The digest of the weights or code, and of the feature and action names."""
        return serialization.compute_sha256(self.settings, self.arrays)

    @property
    def is_runnable(self) -> bool:
        """Whether it can act on a new student."""
        return not isinstance(self.policy, Logged | Columns | UnresolvedFunction)

    @property
    def folds(self) -> tuple[Fold, ...]:
        """The folds of a cross-fitted network. Other policies have none."""
        return self.policy.folds if isinstance(self.policy, Network) else ()

    def __call__(self, observations: ArrayLike) -> NDArray:
        """Map (rows, features) to (rows, actions) probabilities, both in the log's order."""
        observations = np.asarray(observations)
        if observations.shape[1:] != (len(self.features),):
            raise ValueError(
                f"Policy {self.name!r} takes observations of shape (rows, {len(self.features)}), "
                f"not {observations.shape}."
            )
        if self.is_runnable and not len(observations):
            return np.zeros((0, len(self.actions)))
        try:  # `take` copies, so the policy cannot mutate the log.
            raw_probabilities = np.asarray(
                self.policy(observations.take(self.feature_indices, axis=1)), dtype=float
            )
        except Exception as error:  # The user's code may raise anything.
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"Policy {self.name!r} cannot be run. {cause}") from error
        probabilities = np.zeros((len(observations), len(self.actions)))
        probabilities[:, self.action_indices] = self._normalize_probabilities(
            raw_probabilities, len(observations)
        )
        return probabilities

    def _normalize_probabilities(self, raw_probabilities: NDArray, row_count: int) -> NDArray:
        if raw_probabilities.shape != (row_count, len(self.action_indices)):
            raise ValueError(
                f"Policy {self.name!r} returned the shape {raw_probabilities.shape} for "
                f"{row_count} rows. It must give each row a probability for each of "
                f"{', '.join(self.settings['actions'])}."
            )
        row_sums = raw_probabilities.sum(axis=1, keepdims=True)
        valid = (raw_probabilities >= 0) & (np.abs(row_sums - 1) <= PROBABILITY_SUM_TOLERANCE)
        if not valid.all():
            invalid_row = raw_probabilities[valid.all(axis=1).argmin()].tolist()
            hint = " If they are Q-values, set q_values = true in a policy card."
            raise ValueError(
                f"Policy {self.name!r} returned {invalid_row}, which "
                "are not probabilities: each must be nonnegative, and they must sum to 1."
                + (hint if self.kind == "onnx" else "")
            )
        return raw_probabilities / row_sums

    def restore_policy(self, policy: Policy) -> Self:
        """Return this stored candidate with `policy` attached, and its `sha256` unchanged.

        Raises:
            ValueError: If `policy` is not the policy that was stored.
        """
        bound = self.bind(self.name, policy, self.features, self.actions)
        if self.kind == "function" and matches_digest(bound.policy, self.settings["digest"]):
            bound = replace(bound, settings=bound.settings | {"digest": self.settings["digest"]})
        if bound.sha256 != self.sha256:
            raise ValueError(
                f"Policy {self.name!r} differs from the one that this plan evaluated. Pass the "
                "same one, or fit a new plan."
            )
        if self.probe and not self.probe.matches_policy(bound):
            raise ValueError(
                f"Policy {self.name!r} returns other probabilities than when this plan was fitted, "
                "although its source is unchanged. Restore the modules and files that it uses, or "
                "fit a new plan."
            )
        return replace(bound, probe=self.probe)

    @classmethod
    def unpack(
        cls,
        name: str,
        settings: Mapping[str, Any],
        arrays: Mapping[str, NDArray],
        features: Sequence[str],
        actions: Sequence[str],
    ) -> Self:
        """Rebuild a candidate from its stored `settings` and `arrays`, without executing code.

        Args:
            name: The candidate's name.
            settings: The stored JSON settings.
            arrays: The stored arrays.
            features: The plan's feature names.
            actions: The plan's action names.

        Returns:
            The candidate. A user's function is not runnable until `restore_policy` is called.
        """
        try:
            policy = serialization.unpack_policy(settings, arrays)
            policy = declare(policy, features=settings["features"], actions=settings["actions"])
            return cls.bind(name, policy, features, actions)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The stored policy {name!r} is damaged: {error}") from error


def _find_indices(
    policy: str, name_kind: str, requested: Sequence[str], available: Sequence[str]
) -> NDArray:
    """Return each `requested` name's index in `available`: exact match, else case-insensitive."""
    index_by_name = {name.strip().casefold(): index for index, name in enumerate(available)}
    index_by_name |= {name: index for index, name in enumerate(available)}
    indices = [
        index_by_name.get(name, index_by_name.get(name.strip().casefold())) for name in requested
    ]
    if missing := [name for name, index in zip(requested, indices, strict=True) if index is None]:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        closest = difflib.get_close_matches(missing[0], available, n=5, cutoff=0)
        raise ValueError(
            f"Policy {policy!r} needs the {name_kind} {missing[0]!r}{others}, which the log lacks. "
            f"Its closest {name_kind}s are {', '.join(closest)}. Use the same names in both."
        )
    if len(set(indices)) < len(indices):
        raise ValueError(f"Policy {policy!r} names the same {name_kind} twice. Name each once.")
    return np.array(indices, dtype=np.intp)
