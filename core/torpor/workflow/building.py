"""Building the calls that act: a step, a child, and a signal to another run.

Each gets the digest by which a replay knows it. Under format 2 that is the key of its `Identity`.
Under format 1 it is a digest of the arguments as they were spelled.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from torpor.interpreter.bytecode import Site, is_awaited_at_once
from torpor.model.digest import Frozen, freeze
from torpor.model.duration import Duration, to_seconds
from torpor.model.names import check_id, check_name
from torpor.model.values import decode_or_plain, encode, return_hint
from torpor.workflow.app import Definition
from torpor.workflow.calls import Call, ChildWork, PublishWork, StepWork
from torpor.workflow.identity.describing import Describer
from torpor.workflow.identity.edits import Edits
from torpor.workflow.identity.spelling import Parameters, parameters_of
from torpor.workflow.identity.text import Identity, write_revision
from torpor.workflow.limits import check_keys
from torpor.workflow.steps import Options, checked, options_of

_NOT_NEEDED = Frozen([], {})
_SIGNAL = Parameters(("run_id", "payload"))
_EVENT = Parameters(("payload",))


class CallBuilder:
    """Makes the calls of one execution. A method's `options` are those of `ctx.options`.

    Args:
        definition: The workflow.
        rules: The format whose rules the run follows.
        has_finished: Whether this turn's only step of a name has a recorded outcome.
    """

    def __init__(
        self, definition: Definition, rules: int, has_finished: Callable[[str], bool]
    ) -> None:
        self._app = definition.app
        self._workflow = definition.fn
        self.edits = Edits()
        """It must be told when each turn begins and ends."""
        self._describer = Describer(definition.fn, self.edits) if rules >= 2 else None
        self._has_finished = has_finished
        self.has_limits = False
        """Whether it has made a step that has a limit."""

    def step(self, site: Site, options: dict[str, Any], fn: Any, args: Any, kw: Any) -> Call:
        if not callable(fn):
            raise _not_a_function("run", fn)
        while type(fn) is functools.partial:
            args = (*fn.args, *args)
            kw = fn.keywords | kw
            fn = fn.func
        if hasattr(fn, "__torpor_workflow__"):
            raise TypeError(
                f"ctx.run() takes a step, and {fn.__name__} is a workflow.\n"
                f"    wrong: await ctx.run({fn.__name__}, ...)\n"
                f"    right: await ctx.call({fn.__name__}, ...)"
            )
        if "limit" in options:
            check_keys(options["limit"], fn)
        options = options_of(fn) | options
        name = getattr(fn, "__name__", None) or type(fn).__name__
        revision = 1
        loose = False
        if options:
            name = options.get("name") or name
            revision = options.get("revision", 1)
            loose = not options.get("match_args", True)
            if limits := options.get("limit"):
                self._app.limits.add(limits)
                self.has_limits = True
        identity = None
        if loose and self._has_finished(name) and is_awaited_at_once(site):
            # Nothing will compare these arguments or pass them on, so their size costs nothing.
            arguments = _NOT_NEEDED
            digest = ""
        elif self._describer is None:
            arguments = freeze(args, kw)
            digest = arguments.digest + write_revision(revision)
        else:
            identity, arguments = self._describer.step(fn, args, kw, site[0], revision)
            digest = identity.key
        work = StepWork(fn, arguments, options, self._workflow)
        call = Call("step", name, site, digest, work, work.read, loose)
        call.identity = identity
        return call

    def send(
        self, site: Site, options: dict[str, Any], run_id: str, name: str, payload: Any
    ) -> Call:
        check_name(name, "A signal's name")
        check_id(run_id)
        work = encode(payload, f"The payload of signal {name}")
        call = Call("send", name, site, work=work, target=run_id)
        if self._describer is None:
            return _identified(call, options, freeze([(run_id, payload)], {}))
        revision = options.get("revision", 1)
        identity = self._describer.effect(_SIGNAL, (run_id, payload), {}, revision)
        return _identified(call, options, identity)

    def publish(
        self, site: Site, options: dict[str, Any], name: str, payload: Any, keep: Duration
    ) -> Call:
        """How long it is kept is no part of its identity, so a deploy may change that."""
        check_name(name, "An event's name")
        work = PublishWork(encode(payload, f"The payload of event {name}"), to_seconds(keep))
        call = Call("publish", name, site, work=work, read=bool, target=name)
        if self._describer is None:
            return _identified(call, options, freeze([payload], {}))
        identity = self._describer.effect(_EVENT, (payload,), {}, options.get("revision", 1))
        return _identified(call, options, identity)

    def child(
        self,
        kind: Literal["call", "spawn"],
        site: Site,
        options: dict[str, Any],
        workflow: Any,
        args: Any,
        kw: Any,
    ) -> Call:
        if not isinstance(workflow, str) and not callable(workflow):
            raise _not_a_function(kind, workflow)
        if options.get("timeout"):
            raise TypeError(
                f"timeout= is for steps, and would not hold for ctx.{kind}().\n"
                "    right: async with asyncio.timeout(seconds): await ctx.call(...)"
            )
        own = self._app
        if isinstance(workflow, str):
            app = own.name
            name = check_id(workflow, "A workflow's name")
            code = own.latest(name).fn if name in own.workflows else None
            # `app=` says where, unless it is plainly meant for a parameter of that name.
            if "app" in kw and "app" not in options and not (code and _takes_app(code)):
                options = options | checked({"app": kw.pop("app")}, Options.__annotations__)
        else:
            definition = own.definition_of(workflow)
            app = definition.app.name
            name = definition.name
            code = workflow
        app = options.get("app", app)
        is_known = app == own.name or code is workflow
        hint = return_hint(code, self._workflow) if code and is_known else None
        what = f"An argument of workflow {name}"
        id = options.get("id")
        work = ChildWork(
            app,
            [encode(value, what) for value in args],
            {key: encode(value, what) for key, value in kw.items()},
            options,
        )
        read = functools.partial(decode_or_plain, hint=hint)
        call = Call(kind, name, site, work=work, read=read, target=id)
        if self._describer is None:
            return _identified(call, options, freeze((app, id, *args), kw))
        declared = parameters_of(code).without_first() if code and is_known else Parameters()
        parameters = declared._replace(positional=("app=", "id=", *declared.positional))
        revision = options.get("revision", 1)
        identity = self._describer.effect(parameters, (app, id, *args), kw, revision)
        return _identified(call, options, identity)


def _identified(call: Call, options: dict[str, Any], description: Frozen | Identity) -> Call:
    call.loose = not options.get("match_args", True)
    if isinstance(description, Identity):
        call.identity = description
        call.digest = description.key
    else:
        call.digest = description.digest + write_revision(options.get("revision", 1))
    return call


def _takes_app(workflow: Callable[..., Any]) -> bool:
    parameters = inspect.signature(workflow).parameters.values()
    return any(p.name == "app" or p.kind is p.VAR_KEYWORD for p in parameters)


def _not_a_function(method: str, given: Any) -> TypeError:
    name = "fn"
    got = f"{given!r:.80}, which is perhaps what one returned"
    names = ["x"]
    if inspect.iscoroutine(given):
        name = given.__name__
        got = f"the coroutine of {given.__name__}()"
        names = [*given.cr_code.co_varnames[: given.cr_code.co_argcount]]
        given.close()
    right = [name, *(names if method == "run" else names[1:])]
    return TypeError(
        f"ctx.{method}() takes a function, and got {got}.\n"
        f"    wrong: await ctx.{method}({name}({', '.join(names)}))\n"
        f"    right: await ctx.{method}({', '.join(right)})"
    )
