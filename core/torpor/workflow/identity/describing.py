"""Putting a call's description together, from its function and its arguments."""

import functools
import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from json.encoder import encode_basestring_ascii as _quote
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torpor.model.digest import Frozen
from torpor.workflow.identity import functions, text
from torpor.workflow.identity.edits import Edits
from torpor.workflow.identity.layouts import Layout, layout_of
from torpor.workflow.identity.objects import folded, is_leaf, unfolded_outlines
from torpor.workflow.identity.snapshots import MAX_OPAQUE, Snapshot, Snapshots
from torpor.workflow.identity.spelling import Parameters, bind, parameters_of
from torpor.workflow.identity.text import Hint, Identity, mark

_REMEMBERED = 256
_MAX_HINTS = 16

_Form = tuple[Any, int, int, tuple[str, ...]]
"""How a call is written: its function, its revision, how many arguments go by position, and the
names of the others."""


class _Seen(NamedTuple):
    get: Callable[[], Any]
    whole: str
    traits: str


class Describer:
    """Describes the calls of one execution."""

    def __init__(self, workflow: Callable[..., Any], edits: Edits) -> None:
        self._edits = edits
        self._workflow = workflow
        self._snapshots = Snapshots()
        self._seen: OrderedDict[int, _Seen] = OrderedDict()
        self._layouts: dict[_Form, Layout] = {}

    @functools.cached_property
    def _body(self) -> CodeType | None:
        return getattr(inspect.unwrap(self._workflow), "__code__", None)

    def step(
        self,
        fn: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        caller: CodeType,
        revision: int,
    ) -> tuple[Identity, Frozen]:
        """The step's identity, and its arguments as they are now."""
        if type(fn) is FunctionType:
            form = (fn, revision, len(args), tuple(kwargs) if kwargs else ())
            layout = self._layouts.get(form) or self._find_layout(form)
            described = layout and layout.describe(args, kwargs, self._snapshots)
            if described:
                return described
        return self._any_step(functions.without_options(fn), args, kwargs, caller, revision)

    def _any_step(
        self,
        fn: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        caller: CodeType,
        revision: int,
    ) -> tuple[Identity, Frozen]:
        held: dict[str, str] = {}
        hints = self._function_hints(fn, caller, held)
        take = self._snapshots.take
        positional = list(map(take, args))
        named = {name: take(value) for name, value in kwargs.items()} if kwargs else {}
        frozen = Frozen(
            [snapshot.kept for snapshot in positional],
            {name: snapshot.kept for name, snapshot in named.items()} if named else {},
        )
        is_bound = not named and (not args or _has_no_defaults(fn))
        identity = self._identity(
            positional, named, lambda: parameters_of(fn), is_bound, held, hints, revision
        )
        return identity, frozen

    def effect(
        self, parameters: Parameters, args: Sequence[Any], kwargs: Mapping[str, Any], revision: int
    ) -> Identity:
        """The identity of a child, or of a signal to another run."""
        positional = list(map(self._snapshots.take, args))
        named = {name: self._snapshots.take(value) for name, value in kwargs.items()}
        return self._identity(positional, named, lambda: parameters, False, {}, [], revision)

    def _find_layout(self, form: _Form) -> Layout | None:
        """That of the calls that are written in this way. None if they can have none."""
        fn, revision, count, names = form
        fn = functions.without_options(fn)
        if len(self._layouts) >= _REMEMBERED or not functions.is_global(fn):
            return None
        layout = self._layouts[form] = layout_of(fn, count, names, revision)
        return layout

    def _identity(
        self,
        positional: list[Snapshot],
        named: dict[str, Snapshot],
        parameters: Callable[[], Parameters],
        is_bound: bool,
        held: dict[str, str],
        hints: list[Hint],
        revision: int,
    ) -> Identity:
        spelled = bound = _joined(positional, named)
        if not is_bound:
            positional, named = bind(parameters(), positional, named, self._is_default)
            bound = _joined(positional, named)
        texts = []
        opaque: list[Any] = []
        for snapshot in (*positional, *named.values()) if named else positional:
            texts.append(snapshot.text)
            opaque += snapshot.opaque
        for number, value in enumerate(opaque[:MAX_OPAQUE]) if opaque else ():
            hints.append(self._hint(f"{text.ARGUMENT}{number}", value))
        key = text.write_arguments(spelled, bound) + text.write_ending(held, hints, revision)
        return Identity(
            key, texts, lambda: [*parameters().names(len(positional)), *named], held, hints
        )

    def _is_default(self, given: Snapshot, default: Any) -> bool:
        if given.opaque:
            return given.kept is default
        return given.text == self._snapshots.take(default).text

    def _function_hints(self, fn: Any, caller: CodeType, held: dict[str, str]) -> list[Hint]:
        if functions.is_global(fn):
            return [Hint(text.CODE, functions.name_mark(fn))]
        if type(fn) in (MethodType, BuiltinFunctionType):
            return [self._hint(text.OBJECT, fn.__self__)]
        scope = self._scope_of(fn, caller)
        if scope is None:
            return [self._hint(text.OBJECT, fn)]
        hints = [Hint(text.CODE, functions.code_mark(fn.__code__))]
        self._add_variables(fn, scope, caller, held, hints, {fn})
        return [*{hint.slot: hint for hint in hints[:_MAX_HINTS]}.values()]

    def _scope_of(self, fn: Any, caller: CodeType) -> functions.Scope | None:
        """None unless the function is written in the workflow, or where its call is made."""
        if type(fn) is not FunctionType:
            return None
        code = fn.__code__
        in_workflow = self._body and functions.scope_within(self._body, code)
        return in_workflow or functions.scope_within(caller, code)

    def _add_variables(
        self,
        fn: FunctionType,
        scope: functions.Scope,
        caller: CodeType,
        held: dict[str, str],
        hints: list[Hint],
        entered: set[FunctionType],
    ) -> None:
        for name, value, cell in functions.variables_of(fn):
            if (cell and name in scope.assigned) or _tells_nothing(value):
                continue
            if functions.is_immutable(value):
                if cell is None or name in scope.own:
                    held.setdefault(name, mark(self._snapshots.take(value).text, 8))
                else:
                    hints.append(self._hint(mark(name, 2), value, holder=cell))
            elif inner := self._scope_of(value, caller):
                hints.append(Hint(mark(name, 2), functions.code_mark(value.__code__)))
                if value not in entered:
                    entered.add(value)
                    self._add_variables(value, inner, caller, held, hints, entered)
            else:
                hints.append(self._hint(mark(name, 2), value))

    def _hint(self, slot: str, value: Any, holder: Any = None) -> Hint:
        """After the first look only the body's edits count, since a replay runs no step."""
        holder = value if holder is None else holder
        seen = self._seen.pop(id(holder), None)
        if seen is None or seen.get() is not holder:
            outlines = _outlines(value)
            seen = _seen(holder, outlines)
            if holder is value and not is_leaf(value):
                self._edits.watch(value, outlines)
        elif edited := self._edits.edited_outlines(value):
            seen = _seen(holder, edited)
        self._seen[id(holder)] = seen
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return Hint(slot, seen.whole, seen.traits)


def _seen(holder: Any, outlines: dict[str, str]) -> _Seen:
    outlines = folded(outlines)
    whole = mark(ascii(sorted(outlines.items())), 8)
    has_parts = outlines.keys() - {"type", "value"}
    return _Seen(_reference(holder), whole, text.write_traits(outlines) if has_parts else "")


def _outlines(value: Any) -> dict[str, str]:
    value = functions.without_options(value)
    if type(value) is not FunctionType:
        return unfolded_outlines(value)
    if functions.is_global(value):
        return {"value": functions.name_mark(value)}
    variables = {name: held for name, held, _ in functions.variables_of(value)}
    return unfolded_outlines(variables) | {"type": functions.code_mark(value.__code__)}


def _reference(value: Any) -> Callable[[], Any]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _tells_nothing(value: Any) -> bool:
    """Whether it is a module, or the context."""
    cls = type(value)
    return cls is ModuleType or cls.__module__ == "torpor.workflow.context"


def _has_no_defaults(fn: Any) -> bool:
    fn = fn.__func__ if type(fn) is MethodType else fn
    return type(fn) is FunctionType and not (fn.__defaults__ or hasattr(fn, "__wrapped__"))


def _joined(positional: list[Snapshot], named: dict[str, Snapshot]) -> str:
    texts = [snapshot.text for snapshot in positional]
    if named:
        texts += sorted(f"{_quote(name)}={snapshot.text}" for name, snapshot in named.items())
    return ",".join(texts)
