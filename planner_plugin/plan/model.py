"""The plan: an assignment rule, a policy for each subgroup, and the findings."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from planner_plugin.data.encoding import Encoder, Observation
from planner_plugin.findings import Findings
from planner_plugin.plan import archive, serialization
from planner_plugin.report import render_notebook_html
from planner_plugin.report.rule_text import format_rule
from planner_plugin.rules import Rule
from planner_plugin.rules.summary import ColdStart
from planner_plugin.text.names import format_names
from policies import Candidate, Policy
from policies.io.atomic import write_atomically

COLD_START_REASONS = {
    "missing": "The first observation lacks {features}.",
    "range": "The first observation is unfamiliar: far outside the history in {features}.",
    "distance": "The first observation is unfamiliar: no past student had such a combination.",
}


@dataclass(frozen=True)
class Decision:
    """The policy selected for one student.

    Attributes:
        policy: The candidate's name.
        subgroup: The subgroup's name, or None if the plan fell back to its baseline.
        reason: A plain-language explanation.
    """

    policy: str
    subgroup: str | None
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Selects a policy for each new student from their initial observation.

    Attributes:
        features: The feature names.
        actions: The action names.
        categories: The values of each text column among the features.
        feature_means: (features,), imputed for missing values when candidates were evaluated.
        rule: Maps an initial observation to a subgroup.
        candidates: The policies by name.
        findings: The policy of each subgroup, and the estimated gains.
        feature_specification: For a prepared log, the JSON that defines features from raw events.
    """

    features: tuple[str, ...]
    actions: tuple[str, ...]
    categories: Mapping[str, tuple[str, ...]]
    feature_means: NDArray
    rule: Rule
    candidates: Mapping[str, Candidate]
    findings: Findings
    feature_specification: str | None = None

    @property
    def baseline(self) -> str:
        """The name of the baseline policy."""
        return self.findings.baseline

    @property
    def selected_policies(self) -> tuple[str, ...]:
        """The policies that a student can get, the baseline among them."""
        return tuple(dict.fromkeys([*(s.policy for s in self.findings.subgroups), self.baseline]))

    @property
    def rule_features(self) -> tuple[str, ...]:
        """The features that decide a student's subgroup."""
        return tuple(self.features[index] for index in self.rule.feature_indices)

    @property
    def required_features(self) -> tuple[str, ...]:
        """`rule_features`, and any others whose absence a Gaussian rule treats as a cold start."""
        is_required = ~self.rule.summary.optional & (self.findings.rule is None)
        is_required.put(self.rule.feature_indices, True)
        return tuple(compress(self.features, is_required))

    @cached_property
    def encode(self) -> Encoder:
        """The encoder from an observation to a (features,) array."""
        return Encoder(self.features, self.categories)

    def select(self, observation: Observation) -> Decision:
        """Select a policy for one student.

        Args:
            observation: The initial observation, as an array or a mapping by feature name.

        Returns:
            The decision: the baseline if a value that the rule needs is missing or out of
            distribution.
        """
        match = self.rule.match_observation(self._encode_for_rule(observation))
        if isinstance(match, ColdStart):
            return self._select_baseline(match)
        return self._decisions[match]

    def select_all(self, observations: NDArray) -> list[Decision]:
        """Apply `select` to each row of the (students, features) `observations`."""
        if not isinstance(observations, np.ndarray) or observations.shape[1:] != (
            len(self.features),
        ):
            return list(map(self.select, observations))
        observations = observations.astype(np.float32, copy=False)
        with np.errstate(invalid="ignore"):  # Infinite values, which are cold starts.
            subgroups = self.rule.assign_subgroups(observations)
            is_cold_start = self.rule.find_cold_starts(observations)
        decisions = [self._decisions[subgroup] for subgroup in subgroups.tolist()]
        for row in np.flatnonzero(is_cold_start):
            decisions[row] = self.select(observations[row])
        return decisions

    def format_rule(self) -> str:
        """Return the rule as text. Applied by hand, a decision tree gives what `select` gives."""
        return format_rule(self.findings)

    def compute_probabilities(self, policy: str, observations: NDArray) -> NDArray:
        """Run a candidate, with missing values imputed as during evaluation.

        Args:
            policy: The candidate's name.
            observations: (rows, features).

        Returns:
            (rows, actions), the action probabilities.
        """
        return self.candidates[policy](
            np.where(np.isnan(observations), self.feature_means, observations)
        )

    def to_bytes(self) -> bytes:
        """The plan file's content. A loaded plan returns the bytes that it was loaded from."""
        return self._file_content

    @classmethod
    def from_bytes(cls, data: bytes, policies: Mapping[str, Policy] | None = None) -> Self:
        """Deserialize the plan file content `data`. See `load` for `policies`."""
        manifest, arrays = archive.read_archive(data)
        with archive.translate_parse_errors():
            plan = cls(**serialization.unpack_fields(manifest, arrays))
        object.__setattr__(plan, "_file_content", bytes(data))
        for name, policy in (policies or {}).items():
            plan = plan.restore_policy(name, policy)
        return plan

    def restore_policy(self, name: str, policy: Policy) -> Self:
        """Return this plan, with the same bytes, in which `policy` runs the candidate `name`.

        Raises:
            ValueError: If `name` is not a candidate, or `policy` differs from the stored one.
        """
        if name not in self.candidates:
            raise ValueError(
                f"The plan has no policy {name!r}. It has {', '.join(self.candidates)}."
            )
        candidate = self.candidates[name].restore_policy(policy)
        plan = replace(self, candidates={**self.candidates, name: candidate})
        object.__setattr__(plan, "_file_content", self._file_content)
        return plan

    def save(self, path: str | Path) -> None:
        """Write the plan file to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: str | Path, policies: Mapping[str, Policy] | None = None) -> Self:
        """Load a plan file without executing code.

        Args:
            path: A file written by `save`.
            policies: The user's functions by candidate name, which a plan does not store.

        Returns:
            The plan.

        Raises:
            ValueError: If the file is invalid, or a policy differs from the stored one.
        """
        with Path(path).open("rb") as file:
            data = file.read(archive.MAX_BYTES + 1)
        try:
            return cls.from_bytes(data, policies)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @cached_property
    def sha256(self) -> str:
        """The SHA-256 of the plan file's bytes."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def __repr__(self) -> str:
        subgroups = ", ".join(f"{s.name}: {s.policy}" for s in self.findings.subgroups)
        return f"Plan({subgroups}; baseline {self.baseline})"

    def _repr_html_(self) -> str:
        return render_notebook_html(self)

    @cached_property
    def _file_content(self) -> bytes:
        """Not a field, so that `dataclasses.replace` yields a plan that is serialized anew."""
        manifest = archive.Manifest(
            format_version=archive.FORMAT_VERSION,
            rule_kind="tree" if self.findings.rule else "gaussian",
            features=self.features,
            actions=self.actions,
            categories=dict(self.categories),
            findings=self.findings,
            policies={name: candidate.settings for name, candidate in self.candidates.items()},
            feature_specification=self.feature_specification,
        )
        arrays = serialization.pack_arrays(manifest, self.feature_means, self.rule, self.candidates)
        return archive.write_archive(manifest, arrays)

    @cached_property
    def _decisions(self) -> list[Decision]:
        prefix = "In subgroup" if self.findings.rule else "Like past students of"
        return [
            Decision(s.policy, s.name, f"{prefix} {s.name}: {s.description}.")
            for s in self.findings.subgroups
        ]

    @cached_property
    def _rule_encoder(self) -> Encoder:
        return Encoder(self.rule_features, self.categories)

    def _encode_for_rule(self, observation: Observation) -> NDArray:
        """Encode `observation`. For a tree, parse only the keys of a mapping that it reads."""
        if self.findings.rule is None or not hasattr(observation, "keys"):
            return self.encode(observation)
        vector = np.zeros(len(self.features), dtype=np.float32)
        vector.put(self.rule.feature_indices, self._rule_encoder(observation))
        return vector

    def _select_baseline(self, cold_start: ColdStart) -> Decision:
        names = (self.features[index] for index in cold_start.features)
        columns = ((name, name.partition("=")[0]) for name in names)
        labels = (f"a known {c}" if c in self.categories else name for name, c in columns)
        features = format_names(dict.fromkeys(labels), max_count=3)
        cause = COLD_START_REASONS[cold_start.cause].format(features=features)
        return Decision(self.baseline, None, f"{cause} The baseline applies.")
