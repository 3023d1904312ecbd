"""Building the calls that act: a step, a child, and a signal to another run."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from torpor.model.digest import digest, freeze
from torpor.model.names import check_id, check_name
from torpor.model.values import decode_or_plain, encode, return_hint
from torpor.workflow.app import Definition
from torpor.workflow.calls import Call, ChildWork, Site, StepWork
from torpor.workflow.steps import Options, checked, options_of


class CallBuilder:
    """Makes the calls of one execution. `options` are those of `ctx.options`."""

    def __init__(
        self,
        definition: Definition,
        rules: int,
        has_finished: Callable[[str], bool],
    ) -> None:
        self._has_finished = has_finished
        self._app = definition.app
        self._workflow = definition.fn
        self._rules = rules

    def step(self, site: Site, options: dict[str, Any], fn: Any, args: Any, kw: Any) -> Call:
        if not callable(fn):
            raise _not_a_function("run", fn)
        while type(fn) is functools.partial:
            fn, args, kw = fn.func, (*fn.args, *args), fn.keywords | kw
        if hasattr(fn, "__torpor_workflow__"):
            raise TypeError(
                f"ctx.run() takes a step, and {fn.__name__} is a workflow.\n"
                f"    wrong: await ctx.run({fn.__name__}, ...)\n"
                f"    right: await ctx.call({fn.__name__}, ...)"
            )
        options = options_of(fn) | options
        name = options.get("name") or getattr(fn, "__name__", None) or type(fn).__name__
        work = StepWork(fn, freeze(args, kw), options, self._workflow)
        loose = not options.get("match_args", True)
        return Call("step", name, site, work.arguments.digest, work, work.read, loose)

    def send(
        self, site: Site, options: dict[str, Any], run_id: str, name: str, payload: Any
    ) -> Call:
        return Call(
            "send",
            check_name(name, "A signal's name"),
            site,
            digest((check_id(run_id), payload)),
            work=encode(payload, f"The payload of signal {name}"),
            loose=not options.get("match_args", True),
            target=run_id,
        )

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
            app, name = own.name, check_id(workflow, "A workflow's name")
            code = own.latest(name).fn if name in own.workflows else None
            # `app=` says where, unless it is plainly meant for a parameter of that name.
            if "app" in kw and "app" not in options and not (code and _takes_app(code)):
                options = options | checked({"app": kw.pop("app")}, Options.__annotations__)
        else:
            definition = own.definition_of(workflow)
            app, name, code = definition.app.name, definition.name, workflow
        app = options.get("app", app)
        is_known = app == own.name or code is workflow
        hint = return_hint(code, self._workflow) if code and is_known else None
        what = f"An argument of workflow {name}"
        id = options.get("id")
        work = ChildWork(
            app,
            [encode(value, what) for value in args],
            {key: encode(value, what) for key, value in kw.items()},
        )
        return Call(
            kind,
            name,
            site,
            freeze((work.app, id, *args), kw).digest,
            work=work,
            read=lambda data: decode_or_plain(data, hint),
            loose=not options.get("match_args", True),
            target=id,
        )


def _takes_app(workflow: Callable[..., Any]) -> bool:
    parameters = inspect.signature(workflow).parameters.values()
    return any(p.name == "app" or p.kind is p.VAR_KEYWORD for p in parameters)


def _not_a_function(method: str, given: Any) -> TypeError:
    name, got = "fn", f"{given!r:.80}, which is perhaps what one returned"
    names = ["x"]
    if inspect.iscoroutine(given):
        name, got = given.__name__, f"the coroutine of {given.__name__}()"
        names = [*given.cr_code.co_varnames[: given.cr_code.co_argcount]]
        given.close()
    right = [name, *(names if method == "run" else names[1:])]
    return TypeError(
        f"ctx.{method}() takes a function, and got {got}.\n"
        f"    wrong: await ctx.{method}({name}({', '.join(names)}))\n"
        f"    right: await ctx.{method}({', '.join(right)})"
    )
