"""The guardrail, which pauses a policy on anytime-valid evidence that it harms students."""

import logging
import math
import threading
import time
from collections.abc import Callable

from planner_plugin.serving.monitoring import Comparison, Trial
from planner_plugin.serving.pauses import PauseCache, Pauses
from planner_plugin.serving.storage.records import Control, StoreError
from planner_plugin.serving.storage.store import Store

MIN_INTERVAL_SECONDS = 1.0
MAX_DUTY_CYCLE = 0.02  # The fraction of time that checks may take, in a large store.

logger = logging.getLogger(__name__)


class Guardrail:
    """Checks the running trials periodically, and records a pause for each harmful policy.

    Args:
        store: Receives the pauses.
        pause_cache: This instance's cache, which is refreshed after a pause.
        read_trials: Reads the current trials.
    """

    def __init__(
        self, store: Store, pause_cache: PauseCache, read_trials: Callable[[], list[Trial]]
    ) -> None:
        self._store, self._pause_cache, self._read_trials = store, pause_cache, read_trials
        self._lock = threading.Lock()
        self._next_check_time = -math.inf

    def check_trials(self) -> list[Control]:
        """Check now, and return the new pauses."""
        controls = []
        for trial in self._read_trials():
            for policy, reason in find_harmful_policies(trial, self._pause_cache.refresh()).items():
                control = Control(scope="policy", target=policy, is_paused=True, reason=reason)
                self._store.add_control(control)
                self._pause_cache.refresh()
                logger.warning("Paused policy %r. %s", policy, reason)
                controls.append(control)
        return controls

    def check_if_due(self) -> None:
        """Check unless a check is running or recent. A store error is logged, and retried later."""
        if time.monotonic() < self._next_check_time or not self._lock.acquire(blocking=False):
            return
        start_cpu_seconds = time.thread_time()
        try:
            self.check_trials()
        except StoreError as error:
            logger.error("The guardrail check failed. %s", error)
        finally:
            interval = (time.thread_time() - start_cpu_seconds) / MAX_DUTY_CYCLE
            self._next_check_time = time.monotonic() + max(interval, MIN_INTERVAL_SECONDS)
            self._lock.release()


def find_harmful_policies(trial: Trial, pauses: Pauses) -> dict[str, str]:
    """Find the unpaused policies of `trial` with evidence of harm.

    Harm in one subgroup implicates its policy. Harm that shows only overall implicates them all.

    Returns:
        The reason for each, by policy name.
    """
    subgroups = [name for name, p in trial.policy_by_subgroup.items() if not pauses.is_paused(p)]
    for partition in ([[name] for name in subgroups], [subgroups]):
        comparisons = (trial.compare_arms(names, pauses) for names in partition)
        if reason_by_policy := {
            policy: reason
            for comparison in comparisons
            if (reason := describe_harm(comparison))
            for policy in comparison.policies
        }:
            return reason_by_policy
    return {}


def describe_harm(comparison: Comparison) -> str | None:
    """State the evidence of a loss or of extra dropout, or return None if there is none."""
    gain, extra_dropout = comparison.gain, comparison.extra_dropout
    if gain.high is not None and gain.high < 0:
        name, interval = "gain", gain
    elif extra_dropout.low is not None and extra_dropout.low > 0:
        name, interval = "extra dropout", extra_dropout
    else:
        return None
    return (
        f"Guardrail: in {', '.join(comparison.subgroups)}, the {name} over the baseline is "
        f"{interval.difference:+.3g} ({interval.low:+.3g} to {interval.high:+.3g}), from "
        f"{interval.with_plan:,} students on the plan and {interval.with_baseline:,} on the "
        "baseline."
    )
