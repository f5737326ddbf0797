"""Encoding of a caller's observation as the feature vector that a plan reads."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from planner_plugin.data.schema import canonicalize_header
from planner_plugin.text.names import normalize_name
from planner_plugin.text.numbers import parse_number

Observation = Mapping[str, Any] | ArrayLike | None


@dataclass(frozen=True)
class Encoder:
    """Encodes observations in the feature order of the logs.

    Attributes:
        features: Feature names, in order.
        categories: The levels of each text column, which is one-hot encoded.
    """

    features: tuple[str, ...]
    categories: Mapping[str, tuple[str, ...]]

    def __call__(self, observation: Observation) -> NDArray:
        """Encode one observation.

        Args:
            observation: Values in feature order or by name, or None. Unknown keys are ignored.

        Returns:
            (features,), float32, with NaN for missing values.
        """
        if isinstance(observation, np.ndarray):
            return self._encode_array(observation)
        if observation is None:
            return self._encode_mapping({})
        if hasattr(observation, "keys"):  # A mapping, or a row of a data frame.
            return self._encode_mapping(dict(observation))  # type: ignore[arg-type]
        return self._encode_array(observation)

    def _encode_array(self, observation: Any) -> NDArray:
        try:
            vector = np.asarray(observation, dtype=np.float32).ravel()
        except TypeError as error:
            raise ValueError(f"An observation must hold numbers: {error}.") from None
        if len(vector) != len(self.features):
            raise ValueError(
                f"The observation has {len(vector)} values, and the plan reads "
                f"{len(self.features)} features. Give them all, in order or by name."
            )
        return vector

    def _encode_mapping(self, values: dict[str, Any]) -> NDArray:
        try:
            numbers = np.fromiter(self._feature_getter(values), float, len(self.features))
        except (KeyError, TypeError, ValueError, OverflowError):
            numbers = self._parse_mapping(values)
        return numbers.clip(-3e38, 3e38).astype(np.float32)

    @cached_property
    def _feature_getter(self) -> Callable[[dict[str, Any]], Iterable[Any]]:
        """The fast path: gets all features from a mapping keyed by their exact names."""
        if len(self.features) > 1:
            return itemgetter(*self.features)
        return lambda values: [values[name] for name in self.features]

    def _parse_mapping(self, values: dict[str, Any]) -> NDArray:
        """Parse names and values as `read_logs` does, such as `Pre-Test`, "yes" or "North "."""
        normalized = {normalize_key(str(name)): value for name, value in values.items()}
        for column, levels in self.categories.items():
            if (text := normalize_name(str(normalized.get(normalize_key(column), "")))) in map(
                normalize_name, levels
            ):
                normalized |= {
                    normalize_key(f"{column}={level}"): normalize_name(level) == text
                    for level in levels
                }
        return np.array(
            [
                _parse_feature(name, values.get(name, normalized.get(normalize_key(name))))
                for name in self.features
            ]
        )


def normalize_key(name: str) -> str:
    """Return the key by which an observation's entry is matched to the feature `name`."""
    return normalize_name(canonicalize_header(name))


def _parse_feature(name: str, value: Any) -> float:
    try:
        parsed = (
            math.nan if value is None else parse_number(value) if isinstance(value, str) else value
        )
        return float(parsed)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"Feature {name!r} is {value!r:.60}, which is not a number.") from None


Categories = Mapping[str, tuple[str, ...]]


def map_features_to_columns(names: Sequence[str], categories: Categories) -> dict[str, str]:
    """Map each feature to its source column.

    Args:
        names: Column names.
        categories: The levels of each text column, which has one feature per level.

    Returns:
        Column name by feature name.
    """
    return {
        feature: name
        for name in names
        for feature in (
            [f"{name}={level}" for level in categories[name]] if name in categories else [name]
        )
    }
