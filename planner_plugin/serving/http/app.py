"""The HTTP service: OpenFeature's remote evaluation protocol (OFREP), actions and outcomes.

Actions and outcomes run in Starlette's thread pool, which slow policies or blocked writes can
exhaust. Flags, health checks and metrics use asyncio's pool instead.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from fastapi import FastAPI, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException

from planner_plugin.plan import Plan
from planner_plugin.serving.guardrail import MIN_INTERVAL_SECONDS
from planner_plugin.serving.http import schemas
from planner_plugin.serving.http.auth import AuthMiddleware
from planner_plugin.serving.http.group_commit import Batcher, GroupCommit
from planner_plugin.serving.http.metrics import Metrics, MetricsMiddleware
from planner_plugin.serving.http.routing import (
    DirectDispatchMiddleware,
    JsonRoute,
    TargetingKeyMissingError,
    handle_http_exception,
    log_without_message,
)
from planner_plugin.serving.pauses import PAUSE_REASON
from planner_plugin.serving.storage.records import Assignment, NotEnrolled, StoreError
from planner_plugin.serving.tutor import Tutor

FLAGS_PATH = "/ofrep/v1/evaluate/flags"


def create_app(tutor: Tutor, *, token: str | None = None, origins: Sequence[str] = ()) -> FastAPI:
    """Create the HTTP application for one tutor.

    Args:
        tutor: Assigns policies, and records actions and outcomes.
        token: The required bearer token. If None, only loopback Host headers are accepted.
        origins: Browser origins that may call the service.

    Returns:
        The ASGI application.
    """
    app = FastAPI(
        title="EduPlanner",
        version=version("eduplanner"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        responses={"default": {"model": schemas.Failure, "description": "An error"}},
        exception_handlers={HTTPException: handle_http_exception},
        lifespan=lambda _: run_guardrail(tutor),
    )
    app.router.route_class = JsonRoute
    # The middleware added last runs first.
    app.add_middleware(DirectDispatchMiddleware, routes=app.router.routes)
    app.add_middleware(AuthMiddleware, token=token, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["POST"],
            allow_headers=["*"],
            expose_headers=["ETag"],
        )
    metrics = Metrics(tutor.plan)
    app.add_middleware(MetricsMiddleware, metrics=metrics)
    # AuthMiddleware checks the token; this only declares it in the OpenAPI document.
    post = partial(app.post, dependencies=[Security(HTTPBearer())] if token else [])
    group_commit = GroupCommit(tutor.store)
    pause_reader = share_calls(tutor.pause_cache.get_pauses)
    health_checker = share_calls(tutor.store.check_health)

    # Each `name` sets the OpenAPI operationId, from which generated clients name their methods.
    @post(f"{FLAGS_PATH}/{schemas.FLAG_KEY}", name="evaluate")
    async def evaluate_flag(body: schemas.EvaluationRequest) -> schemas.Evaluation:
        """Get the student's policy. The first call enrolls the student; later calls repeat it."""
        context = body.context
        pauses = tutor.pause_cache.get_cached_pauses() or await pause_reader.submit(None)
        arguments = read_context(context, tutor.plan)
        propose = partial(tutor.propose, get_student_id(context), pauses=pauses, **arguments)
        proposal = await run_in_threadpool(propose) if context.events else propose()
        assignment = await group_commit.add(proposal)
        if assignment is proposal:
            metrics.record_enrollment(assignment)
        return make_evaluation(tutor.apply_pauses(assignment, pauses))

    @post(FLAGS_PATH, name="evaluate_all")
    async def evaluate_all_flags(body: schemas.EvaluationRequest) -> schemas.BulkEvaluation:
        """Evaluate in bulk, for browser clients. A context without features enrolls no student."""
        context = body.context
        if context.events is not None or not np.isnan(tutor.plan.encode(context.model_extra)).all():
            return schemas.BulkEvaluation(flags=[await evaluate_flag(body)])
        try:
            assignment = await asyncio.to_thread(
                tutor.get_assignment, get_student_id(context), course=context.course
            )
        except NotEnrolled:
            details = "The student has not started. Add the first observation to the context."
            failure = schemas.Failure(errorCode="INVALID_CONTEXT", errorDetails=details)
            return schemas.BulkEvaluation(flags=[failure])
        assignment = tutor.apply_pauses(assignment, await pause_reader.submit(None))
        return schemas.BulkEvaluation(flags=[make_evaluation(assignment)])

    @post("/v1/actions", name="act")
    async def handle_action(body: schemas.ActionRequest) -> schemas.Action:
        """Get the next action of the student's policy, or record another's choice of action."""
        method = tutor.act if body.action is None else tutor.record
        step = await run_in_threadpool(partial(method, **body.model_dump(exclude_defaults=True)))
        return schemas.Action(
            action=step.action, propensity=step.propensity, policy=step.applied_policy
        )

    @post("/v1/outcomes", name="finish")
    async def record_outcome(body: schemas.OutcomeRequest) -> schemas.Receipt:
        """Record the outcome of the student's episode."""
        outcome = await run_in_threadpool(tutor.finish, **body.model_dump())
        return schemas.Receipt(recorded_at=outcome.recorded_at)

    @app.get("/health", name="health")
    async def check_health() -> schemas.Health:
        """Return 200 if the store accepts writes, otherwise 503."""
        await health_checker.submit(None)
        return schemas.Health(plan=tutor.plan.sha256)

    async def get_metrics(_: Request) -> Response:
        pauses = None
        with suppress(StoreError):  # The error counts matter most while the store is down.
            pauses = await pause_reader.submit(None)
        return Response(metrics.render_text(pauses), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.add_route("/metrics", get_metrics)
    return app


def share_calls(function: Callable[[], Any]) -> Batcher[None, Any]:
    """Run the blocking `function` in at most one thread: concurrent callers share its result."""

    async def call_once(requests: Sequence[None]) -> list[Any]:
        return [await asyncio.to_thread(function)] * len(requests)

    return Batcher(call_once)


@asynccontextmanager
async def run_guardrail(tutor: Tutor) -> AsyncIterator[None]:
    """Check the guardrail periodically until exit, also while no request arrives."""

    async def check_periodically() -> None:
        while True:
            try:
                await asyncio.to_thread(tutor.guardrail.check_if_due)
            except Exception as error:
                log_without_message(error)
            await asyncio.sleep(MIN_INTERVAL_SECONDS)

    task = asyncio.create_task(check_periodically())
    try:
        yield
    finally:
        task.cancel()


def get_student_id(context: schemas.Context) -> str:
    """Return the `targetingKey` of `context`, or raise TargetingKeyMissingError."""
    if not context.targetingKey:
        raise TargetingKeyMissingError(
            "The context has no targetingKey. Set it to the student's id."
        )
    return context.targetingKey


def read_context(context: schemas.Context, plan: Plan) -> dict[str, Any]:
    """Return the keyword arguments of `Tutor.propose`, other than the student.

    `cluster` and `events` are features instead if `plan` has features of those names.
    """
    observation = context.model_extra or {}
    arguments: dict[str, Any] = {"observation": observation, "course": context.course}
    for name, value in (("cluster", context.cluster), ("events", context.events)):
        if value is None:
            continue
        if name in plan.features or name in plan.categories:
            observation[name] = value
        else:
            arguments[name] = str(value) if name == "cluster" else value
    return arguments


def make_evaluation(assignment: Assignment) -> schemas.Evaluation:
    """Convert `assignment` to an OFREP evaluation."""
    is_static = assignment.subgroup is None or assignment.reason == PAUSE_REASON
    return schemas.Evaluation(
        value=assignment.policy,
        variant=assignment.policy,
        reason="SPLIT" if assignment.explored else "STATIC" if is_static else "TARGETING_MATCH",
        metadata=schemas.Metadata(
            subgroup=assignment.subgroup or "",
            propensity=assignment.propensity,
            reason=assignment.reason,
            plan=assignment.plan,
        ),
    )
