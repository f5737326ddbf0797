"""Prometheus metrics of one instance. No label holds a value from a request."""

import time
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from planner_plugin.plan import Plan
from planner_plugin.serving.pauses import Pauses
from planner_plugin.serving.storage.records import Assignment

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 5, 10)


class Metrics:
    """The metrics of one application, in a registry of its own.

    Args:
        plan: The served plan, whose candidates are the values of the label `policy`.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self._registry = plan, CollectorRegistry()
        options: dict = {"namespace": "eduplanner", "registry": self._registry}
        durations = Histogram(
            "request_duration_seconds",
            "Latency of HTTP requests.",
            ["route", "status"],
            buckets=LATENCY_BUCKETS_SECONDS,
            **options,
        )
        self._get_durations = cache(durations.labels)
        self._errors = Counter(
            "errors", "Responses of status 400 and above.", ["status"], **options
        )
        enrollments = Counter("enrollments", "New assignments.", ["policy"], **options)
        self._enrollments = {name: enrollments.labels(name) for name in plan.candidates}
        self._cold_starts = Counter("cold_starts", "New assignments without a subgroup.", **options)
        self._paused = Gauge("policy_paused", "1 while a policy is paused.", ["policy"], **options)

    def record_request(self, route: str, status_code: int, seconds: float) -> None:
        """Count a response of the route with the path template `route`."""
        self._get_durations(route, status_code).observe(seconds)
        if status_code >= 400:
            self._errors.labels(status_code).inc()

    def record_enrollment(self, assignment: Assignment) -> None:
        """Count a new assignment."""
        self._enrollments[assignment.policy].inc()
        if assignment.subgroup is None:
            self._cold_starts.inc()

    def render_text(self, pauses: Pauses | None) -> bytes:
        """Return the metrics in Prometheus's text format, with the state of `pauses` if known."""
        if pauses:
            for name in self._plan.candidates.keys() - {self._plan.baseline}:
                self._paused.labels(name).set(pauses.is_paused(name))
        return generate_latest(self._registry)


class MetricsMiddleware:
    """ASGI middleware that records the status and latency of each request to `app`."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = time.perf_counter() - start_time
                self.metrics.record_request(route, message["status"], seconds)
            await send(message)

        await self.app(scope, receive, send_and_record)
