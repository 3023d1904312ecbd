"""An argument as it was when its call was made: a canonical text, and a copy for the step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torpor.model.digest import Copy, canonical_text, text_of_atom
from torpor.model.values.encoding import MAX_BYTES, MAX_DEPTH
from torpor.workflow.identity.long_lists import ListEncoder, LongLists

MAX_OPAQUE = 8
"""Past this many members that cannot be stored, the rest of a list or a dict is not looked at."""


class Snapshot(NamedTuple):
    text: str
    kept: Any
    """A `Copy`, or the very value if it is an atom or cannot be stored."""
    opaque: Sequence[Any] = ()
    """The objects in it that cannot be stored. The text has only their types."""


class Snapshots:
    """Takes the snapshots of one execution."""

    def __init__(self) -> None:
        self._long_lists = LongLists()

    def take(self, value: Any) -> Snapshot:
        """The value as it is now. It never raises: what cannot be stored counts by its type."""
        is_large = type(value) is str and len(value) > MAX_BYTES
        text = None if is_large else text_of_atom(value)
        if text is not None:
            return Snapshot(text, value)
        opaque: list[Any] = []
        text, kept = self._describe(value, opaque, ())
        return Snapshot(text, kept, opaque)

    def _describe(self, value: Any, opaque: list[Any], path: tuple[int, ...]) -> tuple[str, Any]:
        encoder = ListEncoder(self._long_lists)
        try:
            tree = encoder.walk(value, 0)
            text = canonical_text(tree, encoder.tagged)
        except Exception:
            return self._by_members(value, opaque, path), value
        encoder.restore_lists()
        return text, Copy(tree)

    def _by_members(self, value: Any, opaque: list[Any], path: tuple[int, ...]) -> str:
        """Only the built-in containers are split.

        A dataclass that holds a connection is a client or a session, whose other fields are keys
        and state. It is one opaque object.
        """
        cls = type(value)
        is_container = cls in (dict, list, tuple, set, frozenset)
        if not is_container or id(value) in path or len(path) >= MAX_DEPTH:
            opaque.append(value)
            return f"<{cls.__name__}>"
        path = (*path, id(value))

        def unordered(member: Any) -> str:
            return self._describe(member, [], path)[0]

        if cls in (set, frozenset):
            return f"<{cls.__name__} {','.join(sorted(map(unordered, value)))}>"
        if cls is dict:
            members = [(f"{unordered(key)}:", member) for key, member in value.items()]
            members.sort(key=lambda labelled: labelled[0])
        else:
            members = [("", member) for member in value]
        texts = []
        for label, member in members:
            if len(opaque) >= MAX_OPAQUE:
                break
            texts.append(label + self._describe(member, opaque, path)[0])
        return f"<{cls.__name__} {','.join(texts)}>"
