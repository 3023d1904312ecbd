"""Every exception that Torpor raises, grouped by who can put it right.

Each takes one argument, its message, which says what happened and what to do about it.
"""


class TorporError(Exception):
    """The base of Torpor's exceptions. The message is written to be shown as it is."""


# Seen inside a workflow.


class Fatal(TorporError):
    """Raise this, or a subclass, in a step to fail it without a retry."""


class Unserializable(Fatal):
    """A value cannot be stored, because of its type, its size (past 2 MiB) or its depth."""


class StreamFull(Fatal):
    """An attempt, or a workflow's body, has emitted as much as it may. This item was not added."""


class NotDurable(Fatal):
    """A workflow's body did real I/O, or a call on `ctx` was made outside the body."""


class StepInterrupted(TorporError):
    """The process died during a step that has no attempt left. It may have had its effect."""


class LimitDeadlock(Fatal):
    """Every place of a limit is held by a hold or a workflow that encloses the one that asks."""


class PromiseRejected(TorporError):
    """Awaiting a promise raises this after `Client.reject`. The message is the reason."""


# The caller asked for something that cannot be.


class WrongCall(TorporError):
    """The base of the errors for a request that was refused. Nothing was changed."""


class BadInput(WrongCall, ValueError):
    """An id, a target or an argument does not fit. The message names it."""


class WorkflowNotFound(WrongCall, LookupError):
    """No app has that workflow, or more than one has and no app was named."""


class RunNotFound(WrongCall, LookupError):
    """No run has that id: it was never started, was deleted, or has expired."""


class RunConflict(WrongCall):
    """A start gave the id of a run that has another workflow, or other input."""


class RunFinished(WrongCall):
    """The run has ended, so it takes no more messages."""


class WrongStatus(WrongCall):
    """The run's status does not allow the request, such as deleting a run that has not ended."""


class InboxFull(WrongCall):
    """The run has too many unread signals. Send this one again when it has read some."""


class PromiseNotFound(WrongCall, LookupError):
    """No promise has that id: it is mistyped, or its run has restarted or been deleted."""


class PromiseSettled(WrongCall):
    """The promise has been resolved or rejected already. The first outcome stands."""


# A run did not produce a result.


class NoResult(TorporError):
    """The base of what `result()` raises for a run that has no value to give."""


class RunFailed(NoResult):
    """The workflow raised an exception, which is this one's `__cause__`."""


class RunCancelled(NoResult):
    """The run was cancelled, so it has no result."""


class RunStalled(NoResult):
    """The run cannot go on under today's code. It has lost nothing, and goes on after a fix."""


class UnknownClass(TorporError):
    """A stored value names a class that this process does not have, or that no longer fits."""


# The platform.


class LifespanFailed(TorporError):
    """The app's lifespan raised an exception before its `yield`. No run was touched."""


class StoreError(TorporError):
    """The store or timer refused, and will until someone acts: a full disk, a missing role."""


class StoreUnavailable(StoreError):
    """A fault that may end by itself. A write that raised this may or may not have been applied."""


class NewerFormat(StoreError):
    """The data was written by a newer Torpor, and was left untouched."""


class MissingKey(StoreError):
    """The data is encrypted with a key that `TORPOR_KEYS` lacks, and was left untouched."""
