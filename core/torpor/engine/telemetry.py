"""Traces and metrics through OpenTelemetry. Imported only where its SDK already is."""

import copy
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import context, metrics, trace

from torpor.control.inspection.history import describe
from torpor.engine.attempt import Attempt
from torpor.engine.observer import Observer
from torpor.model.store import FINAL
from torpor.model.views import Event, RunInfo

_LATENESS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 120, 600, 3600)


class _RunIds:
    """A run's trace and root span. Every invocation derives the same, so none is stored."""

    def __init__(self, run: RunInfo) -> None:
        digest = hashlib.sha256(ascii((run.app, run.id, run.created_at.timestamp())).encode())
        self._bytes = digest.digest()

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._bytes[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._bytes[16:24])

    def is_trace_id_random(self) -> bool:
        return False


class Telemetry(Observer):
    """Keeps the metrics, and emits a run's root span when the run ends."""

    def __init__(self) -> None:
        meter = metrics.get_meter("torpor")
        self._lateness = meter.create_histogram(
            "torpor.wake.lateness",
            "s",
            "From when a run was due to when it woke",
            explicit_bucket_boundaries_advisory=_LATENESS,
        )
        self._retries = meter.create_counter("torpor.step.retries", "{attempt}")
        self._stalls = meter.create_counter("torpor.run.stalls", "{run}")
        self._ends = meter.create_counter("torpor.run.ends", "{run}")

    def woke(self, run: RunInfo, late: float) -> None:
        self._lateness.record(late, _labels(run))

    def recorded(self, run: RunInfo, events: list[Event]) -> None:
        for event in events:
            if event.type == "retrying":
                self._retries.add(1, _labels(run) | {"torpor.step": event.name})
        if run.status == "stalled":
            self._stalls.add(1, _labels(run))
        elif run.status in FINAL:
            self._ends.add(1, _labels(run) | {"torpor.status": run.status})
            _emit_root(run)


async def trace_attempt(attempt: Attempt, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """Middleware that makes a span of each attempt, under its run's root span."""
    tracer: Any = trace.get_tracer("torpor")
    if not hasattr(tracer, "sampler"):
        return await call_next()
    run = describe(attempt.run)
    ids = _RunIds(run)
    # The root is not emitted until the run ends, so ask now whether it will be sampled.
    root = tracer.sampler.should_sample(context.Context(), ids.generate_trace_id(), _name(run))
    flags = trace.TraceFlags(int(root.decision.is_sampled()))
    parent = trace.SpanContext(ids.generate_trace_id(), ids.generate_span_id(), False, flags)
    about_step = {"torpor.step": attempt.name, "torpor.attempt": attempt.attempt}
    with tracer.start_as_current_span(
        f"step {attempt.name}",
        trace.set_span_in_context(trace.NonRecordingSpan(parent)),
        attributes=_attributes(run) | about_step,
    ):
        return await call_next()


def _emit_root(run: RunInfo) -> None:
    tracer: Any = copy.copy(trace.get_tracer("torpor"))
    tracer.id_generator = _RunIds(run)
    span = tracer.start_span(
        _name(run),
        context.Context(),
        attributes=_attributes(run) | {"torpor.status": run.status},
        start_time=int(run.created_at.timestamp() * 1e9),
    )
    if run.status == "failed":
        span.set_status(trace.StatusCode.ERROR, run.error)
    span.end(int(max(run.updated_at, run.created_at).timestamp() * 1e9))


def _name(run: RunInfo) -> str:
    return f"run {run.workflow}"


def _labels(run: RunInfo) -> dict[str, Any]:
    return {"torpor.app": run.app, "torpor.workflow": run.workflow}


def _attributes(run: RunInfo) -> dict[str, Any]:
    parent = {"torpor.parent_id": run.parent} if run.parent else {}
    return _labels(run) | {"torpor.run_id": run.id} | parent
