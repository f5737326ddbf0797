"""Policies without a model: two fixed rules, and placeholders that cannot be run."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from policies.stored_names import register_stored_names


@register_stored_names("Always", {"action": "action", "actions": "actions"})
@dataclass(frozen=True)
class Always:
    """A policy that takes one action in every state.

    Attributes:
        action: The name of that action.
        actions: All action names. `Candidate.bind` sets them from the log.

    Examples:
        >>> Always("hint", ("hint", "example"))(np.zeros((1, 3))).tolist()
        [[1.0, 0.0]]
    """

    action: str
    actions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "action", str(self.action))

    def __call__(self, observations: NDArray) -> NDArray:
        if self.action not in self.actions:
            raise ValueError(f"Called alone, {self} needs `actions` that include its action.")
        probabilities = np.zeros((len(observations), len(self.actions)))
        probabilities[:, self.actions.index(self.action)] = 1
        return probabilities


@register_stored_names("Uniform", {"actions": "actions"})
@dataclass(frozen=True)
class Uniform:
    """A policy that takes every action with equal probability.

    Attributes:
        actions: The action names. `Candidate.bind` sets them from the log.

    Examples:
        >>> Uniform(("hint", "example"))(np.zeros((1, 3))).tolist()
        [[0.5, 0.5]]
    """

    actions: tuple[str, ...] = ()

    def __call__(self, observations: NDArray) -> NDArray:
        if not self.actions:
            raise ValueError("Called alone, Uniform needs the names of the `actions`.")
        return np.full((len(observations), len(self.actions)), 1 / len(self.actions))


@register_stored_names("Logged", {})
@dataclass(frozen=True)
class Logged:
    """The behavior policy, which generated the log."""

    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError("It is known only through the log, so the tutor must run its own.")


@register_stored_names("Columns", {"prefix": "prefix"})
@dataclass(frozen=True)
class Columns:
    """A black-box policy whose probabilities are stored in the log.

    Attributes:
        prefix: The probabilities are in the columns `<prefix><action>`.
    """

    prefix: str

    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError(
            f"It is known only through the log's columns {self.prefix}<action>, "
            "so the tutor must run its own."
        )


@register_stored_names("Absent", {"function": "function", "digest": "digest"})
@dataclass(frozen=True)
class UnresolvedFunction:
    """A placeholder for a user's function, whose code a plan does not store.

    Attributes:
        function: The function's name.
        digest: The result of `compute_function_digest`.
    """

    function: str
    digest: str

    def __call__(self, observations: NDArray) -> NDArray:
        raise ValueError(
            f"It is the function {self.function}, and a plan holds no code. Pass it again, "
            "with --policy NAME=SPEC or Plan.load(path, policies={NAME: function})."
        )
