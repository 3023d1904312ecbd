"""Torpor: durable workflows for serverless Python."""

import importlib
from typing import TYPE_CHECKING, Any

from torpor.model.duration import Duration
from torpor.model.errors import (
    BadInput,
    Fatal,
    InboxFull,
    LifespanFailed,
    LimitDeadlock,
    MissingKey,
    NewerFormat,
    NotDurable,
    PromiseNotFound,
    PromiseRejected,
    PromiseSettled,
    RunCancelled,
    RunConflict,
    RunFailed,
    RunFinished,
    RunNotFound,
    RunStalled,
    StepInterrupted,
    StoreError,
    StoreUnavailable,
    StreamFull,
    TorporError,
    Unserializable,
    WorkflowNotFound,
    WrongCall,
    WrongStatus,
)
from torpor.model.values.registry import register_type
from torpor.workflow.app import App
from torpor.workflow.context import Context, Promise, Signal
from torpor.workflow.limits import Limit
from torpor.workflow.steps import Retry, RetryAfter, Step, current_step, step

if TYPE_CHECKING:
    from torpor.client import Client, Run, SyncClient, SyncRun, connect, connect_sync
    from torpor.engine.worker import Worker
    from torpor.model.views import Event, RunInfo, ScheduleInfo, StreamItem

__all__ = [
    "App", "BadInput", "Client", "Context", "Duration", "Event", "Fatal", "InboxFull",
    "LifespanFailed", "Limit", "LimitDeadlock", "MissingKey", "NewerFormat", "NotDurable",
    "Promise", "PromiseNotFound", "PromiseRejected", "PromiseSettled", "Retry", "RetryAfter", "Run",
    "RunCancelled", "RunConflict", "RunFailed", "RunFinished", "RunInfo", "RunNotFound",
    "RunStalled", "ScheduleInfo", "Signal", "Step", "StepInterrupted", "StoreError",
    "StoreUnavailable", "StreamFull", "StreamItem", "SyncClient", "SyncRun", "TorporError",
    "Unserializable", "Worker", "WorkflowNotFound", "WrongCall", "WrongStatus", "connect",
    "connect_sync", "current_step", "register_type", "step",
]  # fmt: skip

_HOMES = {
    "Event": "torpor.model.views",
    "RunInfo": "torpor.model.views",
    "ScheduleInfo": "torpor.model.views",
    "StreamItem": "torpor.model.views",
    "Worker": "torpor.engine.worker",
}
"""Where the names that are imported on first use are, if not in `torpor.client`."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # A file of workflows needs none of these, so it does not pay for importing them.
        if name == "testing":
            return importlib.import_module("torpor.testing")
        if name not in __all__:
            raise AttributeError(f"module 'torpor' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES.get(name, "torpor.client")), name)
