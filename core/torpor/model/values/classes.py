"""Names classes, and finds them again among the modules that are loaded. Imports none.

A stored name leads to a class in one of three ways, and the first that works is taken.

1. Its module has that name. It may be an alias: `OldName = NewName`.
2. An annotation names just one class of that name, directly or through fields.
3. Its module is loaded under a longer or shorter name: as part of a package, or as a script.
"""

import contextlib
import functools
import operator
import sys
import typing
from collections.abc import Iterator
from types import ModuleType, UnionType
from typing import Any

from torpor.model.values.hints import Hint, field_annotations

_CONTAINERS = (list, dict, set, frozenset, tuple)


def name_of(cls: type) -> str:
    """The stored name, "module:Outer.Inner". A script has the name that an import would give it."""
    module = cls.__module__
    if module in ("__main__", "__mp_main__"):
        module = _script_name()
    return f"{module}:{cls.__qualname__}"


def short_name(name: str) -> str:
    """A stored name without its module, its enclosing scopes and its type arguments."""
    return name.partition(":")[2].partition("[")[0].rpartition(".")[2]


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class whose module need not be imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def type_arguments(cls: type) -> list[Any] | None:
    """Those of a generic model such as Page[Item], if they can be written down."""
    try:
        return [_write_type(arg) for arg in _generic(cls).get("args", ())] or None
    except LookupError:
        return None


class Finder:
    """Finds classes for one value, and consults its hint at most once.

    With `exact`, a class of the hint does not stand in for its namesake from another module.
    """

    def __init__(self, hint: Hint | None = None, exact: bool = False) -> None:
        self._hint = hint
        self._exact = exact
        self._hinted: list[type] | None = None

    def find(self, name: str, arguments: Any = None) -> type | None:
        plain, bracket, rest = name.partition("[")
        cls = self._find_plain(plain)
        if cls is None or not bracket:
            return cls
        if not is_model(cls):
            return None
        wanted = f"{cls.__name__}[{rest}"
        made: type | None = None
        if arguments is not None:
            with contextlib.suppress(Exception):
                made = self._apply(cls, arguments)
        if made is not None and made.__name__ == wanted:
            return made
        self._hinted_classes()  # Resolving the annotation creates the classes that it names.
        known: list[type] = cls.__subclasses__()
        return next((sub for sub in known if sub.__name__ == wanted), made)

    def _find_plain(self, name: str) -> type | None:
        module, _, path = name.partition(":")
        script = _script_name()
        found = _look_in("__main__", path) if module == script else None
        imported = _look_in(module, path)
        if found and imported and imported in self._hinted_classes():
            return imported
        return found or imported or self._find_moved(name, script)

    def _find_moved(self, name: str, script: str) -> type | None:
        module, _, path = name.partition(":")
        hinted = [c for c in self._hinted_classes() if c.__name__ == short_name(name)]
        if same := [c for c in hinted if name_of(c) == name]:
            return _only(same)
        if self._exact:
            return None
        if hinted:
            return _only(hinted)
        # A file in a package is "orders" when run as a script, and "shop.orders" when imported.
        if module.endswith(f".{script}"):
            return _look_in("__main__", path)
        homes = [other for other in list(sys.modules) if other.endswith(f".{module}")]
        return _only([cls for home in homes if (cls := _look_in(home, path))])

    def _apply(self, origin: Any, arguments: Any) -> Any:
        if origin not in _CONTAINERS and not is_model(origin):
            raise LookupError(origin)
        return origin[tuple(self._read_type(arg) for arg in arguments)]

    def _read_type(self, written: Any) -> Any:
        if written is None:
            return None
        if written == "...":
            return ...
        if isinstance(written, str):
            if cls := self._find_plain(written):
                return cls
            raise LookupError(written)
        origin, *arguments = written
        # Pydantic makes one class for Page[A | B], and another for Page[Union[A, B]].
        if origin == "|":
            return functools.reduce(operator.or_, map(self._read_type, arguments))
        if origin == "Union":
            return typing.Union[tuple(map(self._read_type, arguments))]  # noqa: UP007
        return self._apply(self._read_type(origin), arguments)

    def _hinted_classes(self) -> list[type]:
        if self._hinted is None:
            self._hinted = []
            given = self._hint and self._hint()
            for annotation in given if isinstance(given, list) else [given]:
                taken = {cls.__name__ for cls in self._hinted}
                self._hinted += (
                    c for c in _classes_named_by(annotation) if c.__name__ not in taken
                )
        return self._hinted


def _script_name() -> str:
    main = sys.modules.get("__main__")
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file: str = getattr(main, "__file__", None) or "__main__"
    return file.replace("\\", "/").rpartition("/")[2].removesuffix(".py")


def _look_in(module: str, path: str) -> type | None:
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        if not issubclass(type(found), (ModuleType, type)):
            return None
        # Not getattr, which makes a lazy module import things.
        base: Any = type if issubclass(type(found), type) else object
        found = base.__getattribute__(found, "__dict__").get(part)
    return found if issubclass(type(found), type) else None


def _only(classes: list[type]) -> type | None:
    return classes[0] if len(set(classes)) == 1 else None


def _generic(cls: Any) -> dict[str, Any]:
    return getattr(cls, "__pydantic_generic_metadata__", {}) if isinstance(cls, type) else {}


def _write_type(annotation: Any) -> Any:
    if annotation is None or annotation is type(None):
        return None
    if annotation is ...:
        return "..."
    origin = typing.get_origin(annotation) or _generic(annotation).get("origin")
    if origin is None and isinstance(annotation, type):
        return name_of(annotation)
    arguments = typing.get_args(annotation) or _generic(annotation).get("args", ())
    if origin in (typing.Union, UnionType):
        return ["|" if origin is UnionType else "Union", *map(_write_type, arguments)]
    if origin in _CONTAINERS or _generic(origin):
        return [name_of(typing.cast(type, origin)), *map(_write_type, arguments)]
    raise LookupError(annotation)


def _classes_named_by(annotation: Any) -> Iterator[type]:
    seen: dict[int, Any] = {}
    queue = [*annotation] if type(annotation) is tuple else [annotation]
    while queue:
        item = queue.pop()
        if item is None or id(item) in seen:
            continue
        seen[id(item)] = item
        if not isinstance(item, type):
            queue += [typing.get_origin(item), *typing.get_args(item)]
            queue += [getattr(item, name, None) for name in ("__value__", "__supertype__")]
            continue
        yield item
        if item.__module__ in ("builtins", "typing"):
            continue
        queue += field_annotations(item).values()
        if is_model(item):
            queue += [_generic(item).get("origin"), *_generic(item).get("args", ())]
            queue += [f.annotation for f in typing.cast(Any, item).model_fields.values()]
