"""Conversion between the components of a plan and the named arrays of its file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from planner_plugin.plan.archive import Manifest
from planner_plugin.rules import Rule
from planner_plugin.rules.gaussian import GaussianRule
from planner_plugin.rules.records import build_rule_record, parse_rule_record
from planner_plugin.rules.summary import FeatureSummary
from planner_plugin.rules.tree import TreeRule, iterate_paths
from policies import Candidate
from policies.probes import Probe, generate_observations, record_probe

# From the stored name under `rule/`, which must not change, to the field that holds the array.
SUMMARY_FIELDS = {
    "center": "center",
    "scale": "scale",
    "low": "low",
    "high": "high",
    "optional": "optional",
}
GAUSSIAN_FIELDS = SUMMARY_FIELDS | {
    "axes": "axes",
    "means": "means",
    "whiteners": "precision_cholesky",
    "costs": "cluster_offsets",
    "reach": "max_squared_distance",
    "offsets": "offsets",
    "slopes": "slopes",
    "cells": "subgroup_indices",
}


def pack_arrays(
    manifest: Manifest,
    feature_means: NDArray,
    rule: Rule,
    candidates: Mapping[str, Candidate],
) -> dict[str, NDArray]:
    """Collect a plan's arrays, and record a probe for each runnable function that has none.

    Args:
        manifest: The plan's metadata.
        feature_means: (features,), the imputation values.
        rule: The assignment rule.
        candidates: The policies, in the order of `manifest.policies`.

    Returns:
        The arrays by stored name.
    """
    arrays = {"typical": feature_means}
    is_tree = manifest.rule_kind == "tree"
    source, fields = (rule.summary, SUMMARY_FIELDS) if is_tree else (rule, GAUSSIAN_FIELDS)
    arrays |= {f"rule/{key}": getattr(source, field) for key, field in fields.items()}
    for index, candidate in enumerate(candidates.values()):
        arrays |= {f"policies/{index}/{key}": array for key, array in candidate.arrays.items()}
        probe = candidate.probe
        if probe is None and candidate.kind == "function" and candidate.is_runnable:
            observations = generate_observations(
                feature_means, rule.summary.scale, manifest.features, manifest.categories
            )
            probe = record_probe(candidate, observations, len(manifest.actions))
        if probe:
            arrays[f"probes/{index}/observations"] = probe.observations
            arrays[f"probes/{index}/probabilities"] = probe.probabilities
    return arrays


def unpack_fields(manifest: Manifest, arrays: Mapping[str, NDArray]) -> dict[str, Any]:
    """Rebuild the components of a plan, and check that they are consistent.

    Args:
        manifest: The plan's metadata.
        arrays: The arrays by stored name.

    Returns:
        The keyword arguments of `Plan`.
    """

    def select_arrays(prefix: str) -> dict[str, NDArray]:
        return {
            key.removeprefix(prefix): array
            for key, array in arrays.items()
            if key.startswith(prefix)
        }

    features, actions, findings = manifest.features, manifest.actions, manifest.findings
    candidates = {}
    for index, (name, settings) in enumerate(manifest.policies.items()):
        weights = select_arrays(f"policies/{index}/")
        candidates[name] = Candidate.unpack(name, settings, weights, features, actions)
        if stored := select_arrays(f"probes/{index}/"):
            probe = Probe(stored["observations"], stored["probabilities"])
            candidates[name] = replace(candidates[name], probe=probe)
    rule = _unpack_rule(manifest, select_arrays("rule/"))
    feature_means = arrays["typical"]
    if not rule.summary.center.shape == feature_means.shape == (len(features),):
        raise ValueError(f"its rule and feature means must have {len(features)} features")
    if len(rule) != len(findings.subgroups):
        raise ValueError(f"its rule has {len(rule)} subgroups, expected {len(findings.subgroups)}")
    if missing := {findings.baseline, *(s.policy for s in findings.subgroups)} - candidates.keys():
        raise ValueError(f"it lacks the selected policies {sorted(missing)}")
    for name, candidate in candidates.items():
        if candidate.sha256 != findings.policies[name].sha256:
            raise ValueError(f"policy {name!r} is not the one that was evaluated")
    return {
        "features": features,
        "actions": actions,
        "categories": manifest.categories,
        "feature_means": feature_means,
        "rule": rule,
        "candidates": candidates,
        "findings": findings,
        "feature_specification": manifest.feature_specification,
    }


def _unpack_rule(manifest: Manifest, arrays: Mapping[str, NDArray]) -> Rule:
    """Rebuild the rule, and check that it is the one that the findings print."""
    record, subgroups = manifest.findings.rule, manifest.findings.subgroups
    if (record is None) != (manifest.rule_kind == "gaussian"):
        raise ValueError(f"its rule_kind {manifest.rule_kind!r} does not match findings.rule")
    if record is None:
        return GaussianRule(**{GAUSSIAN_FIELDS[key]: array for key, array in arrays.items()})
    root = parse_rule_record(record, manifest.features, [subgroup.name for subgroup in subgroups])
    if sorted(label for label, _ in iterate_paths(root)) != list(range(len(subgroups))):
        raise ValueError("its rule must have one leaf for each subgroup")
    summary = FeatureSummary(**{SUMMARY_FIELDS[key]: array for key, array in arrays.items()})
    rule, policies = TreeRule(root, summary), [subgroup.policy for subgroup in subgroups]
    if build_rule_record(rule, policies, manifest.features, manifest.categories) != record:
        raise ValueError("its rule disagrees with its subgroups or feature bounds")
    return rule
