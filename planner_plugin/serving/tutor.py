"""The API of a live tutor: start an episode, sample or record actions, record the outcome."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

from planner_plugin.data.encoding import Observation
from planner_plugin.plan import Plan
from planner_plugin.plan.exploration import Randomizer
from planner_plugin.serving import validation
from planner_plugin.serving.guardrail import Guardrail
from planner_plugin.serving.monitoring import DEFAULT_DROPOUT_DAYS, check_dropout_days, read_trials
from planner_plugin.serving.observations import Events, ObservationCodec
from planner_plugin.serving.pauses import PAUSE_REASON, PauseCache, Pauses, set_paused
from planner_plugin.serving.steps import StepRequest, build_reported_step, sample_step
from planner_plugin.serving.storage.records import Assignment, Conflict, NotEnrolled, Outcome, Step
from planner_plugin.serving.storage.store import Store
from policies import Policy

REASON_BY_SOURCE = {
    "exploration": "Drawn at random from the approved candidates.",
    "holdback": "Held back on the baseline at random.",
    "pause": PAUSE_REASON,
}


class Tutor:
    """Serves a plan, persists its decisions, and pauses a policy that harms students.

    Every recording method is idempotent, and commits before it returns.

    Args:
        plan: Assigns new students. Enrolled students keep the plan that they started with.
        db: A SQLite file, or a `postgresql://` URL.
        explore: The fraction of new students assigned a random approved candidate.
        holdback: The fraction of new students kept on the baseline, drawn before `explore`.
        semester: The cohort's name. Under a new name, a returning student starts a new episode.
            By default the store's latest semester continues, or else is named after the plan.
        dropout_days: Days without a record after which the guardrail counts a dropout.
        retired: User-defined policy functions that earlier plans use and `plan` does not.
        seed: Determines every random draw, together with the semester, student, course and step.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> import numpy as np
        >>> from planner_plugin import EduPlanner, read_logs
        >>> from policies import Always
        >>> rng = np.random.default_rng(0)
        >>> columns = {"student": range(60), "action": ["WE", "PS"] * 30, "propensity": [0.5] * 60}
        >>> logs = read_logs(columns | {"hints": [1, 2, 3] * 20, "reward": rng.random(60)})
        >>> plan = EduPlanner({"examples": Always("WE")}, baseline="examples").fit(logs)
        >>> with TemporaryDirectory() as directory, Tutor(plan, Path(directory, "db")) as tutor:
        ...     print(tutor.start("s1", {"hints": 2}).policy)
        ...     print(tutor.act("s1", 0, {"hints": 2}).action)
        ...     print(tutor.finish("s1", 0.5).reward)
        examples
        WE
        0.5
    """

    def __init__(
        self,
        plan: Plan,
        db: str | Path = "eduplanner.db",
        *,
        explore: float = 0.0,
        holdback: float = 0.0,
        semester: str | None = None,
        dropout_days: float = DEFAULT_DROPOUT_DAYS,
        retired: Iterable[Policy] = (),
        seed: int = 0,
    ) -> None:
        validation.check_exportable(plan)
        check_dropout_days(dropout_days)
        if semester:
            validation.check_name("semester", semester)
        self.plan, self.seed = plan, seed
        self.randomizer = Randomizer(plan, explore, holdback)
        self._functions: list[Policy] = [
            *retired,
            *(c for c in plan.candidates.values() if c.is_runnable),
        ]
        self._codecs = {plan.sha256: ObservationCodec(plan)}

        self.store = Store(db)
        self.store.add_plan(plan.sha256, plan.to_bytes())
        self._term = semester or self.store.get_latest_term()
        self.semester = self._term or f"plan-{plan.sha256[:8]}"
        self.pause_cache = PauseCache(self.store)
        self.guardrail = Guardrail(
            self.store,
            self.pause_cache,
            partial(read_trials, self.store, self._term, dropout_days, self._load_plan),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.store.close()

    def start(
        self,
        student: str,
        observation: Observation = None,
        *,
        course: str = "",
        cluster: str | None = None,
        events: Events | None = None,
    ) -> Assignment:
        """Assign a policy from the initial observation, and store the assignment.

        Args:
            student: The student's id.
            observation: Feature values, by name or in the plan's order.
            course: The course's id.
            cluster: The student's class or school. Its students share the random draw.
            events: The student's raw events so far, for a plan fitted on a prepared log.

        Returns:
            The first assignment stored for this student, course and semester. While its policy is
            paused, `policy` is the baseline.
        """
        self.guardrail.check_if_due()
        proposal = self.propose(student, observation, course=course, cluster=cluster, events=events)
        [stored] = self.store.find_entries([proposal])
        assignment = stored or self.store.add_entries([proposal])[0]
        return self.apply_pauses(assignment, self.pause_cache.get_pauses())

    def propose(
        self,
        student: str,
        observation: Observation = None,
        *,
        course: str = "",
        cluster: str | None = None,
        events: Events | None = None,
        pauses: Pauses | None = None,
    ) -> Assignment:
        """Compute a new student's assignment without storing it.

        The arguments are those of `start`. With the `pauses` in force, it does not read the store.
        """
        pauses = pauses or self.pause_cache.get_pauses()
        validation.check_episode(student, course)
        if cluster is not None:
            validation.check_name("cluster", cluster)
        codec = self._codecs[self.plan.sha256]
        observation = codec.merge_events(observation, events)
        state = self.plan.encode(observation)
        decision = self.plan.select(state)
        unit = (student, course) if cluster is None else ("", cluster)  # No student's id is "".
        draw = self.randomizer.draw_policy(
            decision,
            partial(self._hash_to_uniform, *unit),
            pauses.list_paused_policies(self.plan, student),
        )
        return Assignment(
            student=student,
            course=course,
            term=self._term,
            policy=draw.policy,
            propensity=draw.propensity,
            explored=draw.source in ("exploration", "holdback"),
            subgroup=decision.subgroup,
            reason=REASON_BY_SOURCE.get(draw.source, decision.reason),
            plan=self.plan.sha256,
            semester=self.semester,
            cluster=cluster,
            **codec.serialize(observation, state),
        )

    def apply_pauses(self, assignment: Assignment, pauses: Pauses) -> Assignment:
        """Return `assignment` or, while its policy is paused, a copy with the baseline."""
        policy = self._resolve_policy(assignment, assignment.policy, pauses)
        if policy == assignment.policy:
            return assignment
        return replace(
            assignment, policy=policy, propensity=1.0, explored=False, reason=PAUSE_REASON
        )

    def get_assignment(self, student: str, *, course: str = "") -> Assignment:
        """Return the stored assignment of this semester; raise NotEnrolled if there is none."""
        return self._find_episode(student, course, in_any_term=False)

    def act(
        self,
        student: str,
        step: int,
        observation: Observation = None,
        *,
        course: str = "",
        applied_policy: str | None = None,
        available_actions: Collection[str] | None = None,
        reward: float | None = None,
        events: Events | None = None,
    ) -> Step:
        """Sample and store the action for a step. During a pause, the baseline selects it.

        Args:
            student: The student's id.
            step: The step number within the episode.
            observation: Feature values, by name or in the plan's order.
            course: The course's id.
            applied_policy: The policy that the tutor follows, if not the assigned one.
            available_actions: The actions that the tutor can take now. By default, all.
            reward: The reward of this step. Repeat the call with it once it is known.
            events: The student's raw events so far, for a plan fitted on a prepared log.

        Returns:
            The stored step. Later calls for the same step return it unchanged.

        Raises:
            Conflict: If the step is new and follows the outcome, or has another `reward`.
        """
        assignment, step = self.get_assignment(student, course=course), validation.check_step(step)
        reward = None if reward is None else validation.check_reward(reward)
        stored = self.store.get_step(assignment, step)
        if stored and reward is None:
            return stored
        policy = applied_policy or assignment.policy
        request = StepRequest(assignment, step, observation, events, policy, available_actions)
        return self.store.add_step(stored or self._propose_step(request), None, reward)

    def record(
        self,
        student: str,
        step: int,
        observation: Observation = None,
        action: str = "",
        propensity: float | Mapping[str, float] | None = None,
        *,
        course: str = "",
        applied_policy: str | None = None,
        available_actions: Collection[str] | None = None,
        override: bool = False,
        reward: float | None = None,
        events: Events | None = None,
    ) -> Step:
        """Record an action that the tutor selected itself, or a teacher's override.

        Args:
            student: The student's id.
            step: The step number within the episode.
            observation: Feature values, by name or in the plan's order.
            action: The name of the action taken.
            propensity: The probability of `action` or, preferably, of every action by name. An
                override has none.
            course: The course's id.
            applied_policy: The policy that the tutor follows, if not the assigned one.
            available_actions: The actions that the tutor could take. By default, all.
            override: Whether a teacher chose `action` in place of the policy's action. That action
                and its probability stay on record, and are drawn now if the step is new.
            reward: The reward of this step. If it is known only later, repeat the call with it.
            events: The student's raw events so far, for a plan fitted on a prepared log.

        Returns:
            The stored step, with the policy's action.

        Raises:
            Conflict: If the step is new and follows the outcome, or has another action, override
                or reward.
        """
        assignment, step = self.get_assignment(student, course=course), validation.check_step(step)
        reward = None if reward is None else validation.check_reward(reward)
        codec = self._load_codec(assignment.plan)
        policy = applied_policy or assignment.policy
        request = StepRequest(assignment, step, observation, events, policy, available_actions)
        if override:
            validation.check_action(codec.plan.actions, action)
            proposal = self.store.get_step(assignment, step) or self._propose_step(request)
            return self.store.add_step(proposal, action, reward)
        proposal = build_reported_step(codec, request, action, propensity)
        return self.store.add_step(proposal, None, reward, must_match=True)

    def finish(
        self,
        student: str,
        reward: float,
        *,
        course: str = "",
        applied_policy: str | None = None,
        revision: int = 0,
    ) -> Outcome:
        """Record the outcome of this semester's episode or, without one, of the latest.

        Args:
            student: The student's id.
            reward: The outcome, in the unit of the plan's logs. It adds to any step rewards.
            course: The course's id.
            applied_policy: The policy that the tutor follows, if not the assigned one.
            revision: A higher number replaces an earlier outcome, in any order of arrival.

        Returns:
            The stored outcome of this revision.

        Raises:
            Conflict: If a different reward is already recorded for `revision`.
        """
        if applied_policy is not None:
            validation.check_name("applied_policy", applied_policy)
        outcome = Outcome(
            reward=validation.check_reward(reward),
            applied_policy=applied_policy,
            revision=validation.check_revision(revision),
            **self._find_episode(student, course, in_any_term=True).episode_key,
        )
        [stored] = self.store.add_entries([outcome])
        if stored.reward != outcome.reward:
            raise Conflict(
                f"Another outcome is already recorded as revision {revision}. Give a correction a "
                "higher revision, and each retake a new course."
            )
        self.guardrail.check_if_due()
        return stored

    def pause(self, *, policy: str | None = None, student: str | None = None) -> None:
        """Put one `policy`, one `student` or, with neither, everyone on the baseline."""
        set_paused(self.store, True, policy, student)
        self.pause_cache.refresh()

    def resume(self, *, policy: str | None = None, student: str | None = None) -> None:
        """Undo the `pause` that had the same arguments."""
        set_paused(self.store, False, policy, student)
        self.pause_cache.refresh()

    def list_missing_functions(self) -> list[str]:
        """List the function policies of earlier plans that active episodes need but lack."""
        earlier_candidates = (
            plan.candidates[name]
            for sha256, policy in self.store.list_active_policies(self._term)
            if sha256 != self.plan.sha256
            for plan in [self._load_plan(sha256)]
            for name in (policy, plan.baseline)
        )
        return sorted(
            {c.name for c in earlier_candidates if c.kind == "function" and not c.is_runnable}
        )

    def _find_episode(self, student: str, course: str, in_any_term: bool) -> Assignment:
        validation.check_episode(student, course)
        assignments = self.store.list_assignments(student, course)
        for assignment in assignments:
            if assignment.term == self._term:
                return assignment
        if assignments and in_any_term:
            return assignments[-1]
        raise NotEnrolled(
            f"Student {student!r} has no assignment{f' in course {course!r}' if course else ''} "
            "this semester. Ask for the policy with the first observation, then send this again."
        )

    def _resolve_policy(self, assignment: Assignment, policy: str, pauses: Pauses) -> str:
        """Return `policy` or, if it is paused for this student, the baseline of their plan."""
        if pauses.is_paused(policy, assignment.student):
            return self._load_plan(assignment.plan).baseline
        return policy

    def _propose_step(self, request: StepRequest) -> Step:
        """Sample a step under the pauses in force, without storing it."""
        assignment = request.assignment
        policy = self._resolve_policy(assignment, request.policy, self.pause_cache.get_pauses())
        uniform_sample = self._hash_to_uniform(assignment.student, assignment.course, request.step)
        return sample_step(self._load_codec(assignment.plan), request, policy, uniform_sample)

    def _load_plan(self, sha256: str) -> Plan:
        return self._load_codec(sha256).plan

    def _load_codec(self, sha256: str) -> ObservationCodec:
        if sha256 not in self._codecs:
            plan = load_stored_plan(self.store.get_plan(sha256), self._functions)
            self._codecs[sha256] = ObservationCodec(plan)
        return self._codecs[sha256]

    def _hash_to_uniform(self, student: str, course: str, purpose: object) -> float:
        """Hash to a uniform sample in [0, 1). A seeded generator would repeat after a restart."""
        key = f"{self.seed}\0{self.semester}\0{student}\0{course}\0{purpose}"
        return int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48


def load_stored_plan(content: bytes, functions: list[Policy]) -> Plan:
    """Deserialize a stored plan and restore its function policies.

    Args:
        content: The serialized plan.
        functions: User-defined functions, matched to candidates by hash and never by name.

    Returns:
        The plan. Function candidates without a match are not runnable.
    """
    plan = Plan.from_bytes(content)
    for (name, stored), function in product(plan.candidates.items(), functions):
        if stored.kind == "function":
            with suppress(ValueError):  # `function` is not this candidate.
                plan = plan.restore_policy(name, function)
    return plan
