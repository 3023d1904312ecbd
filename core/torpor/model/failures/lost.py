"""What a rebuilt exception holds in place of a part that was not stored."""

from typing import Any, NoReturn

from torpor.model.errors import Unserializable

NOT_STORED = "that was not stored>"
_CUT = "were not stored]"


class Lost:
    """It can be printed. Any other use raises Unserializable, which names the part.

    That is no AttributeError, which `getattr` with a default would turn into a wrong answer.
    """

    __slots__ = ("_text", "_what", "_where")

    def __init__(self, what: str, where: str = "", text: str = "") -> None:
        self._what = what
        self._where = where
        self._text = text

    def __repr__(self) -> str:
        return f"<{self._what} {NOT_STORED}"

    def __str__(self) -> str:
        return self._text or repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in Lost.__slots__:
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_stored(self._what, self._where)

    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __call__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __int__ = __float__ = __index__ = __bytes__ = __fspath__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __hash__ = object.__hash__


def not_stored(what: str, where: str = "") -> Unserializable:
    place = f" in {where}" if where else ""
    return Unserializable(
        f"The {what}{place} was not stored with its exception, so it cannot be read here. Catch "
        "the exception inside the step, and return or raise what the workflow needs as plain data."
    )


def cut(text: Any, limit: int) -> Any:
    """The start of a str or bytes, and a last line that says how much is missing."""
    ending = _CUT if isinstance(text, str) else _CUT.encode()
    was_cut = text.endswith(ending) and len(text) < limit + 100
    if len(text) <= limit or was_cut:
        return text
    unit = "characters" if isinstance(text, str) else "bytes"
    note = f"\n[{len(text) - limit:,} more {unit} {_CUT}"
    return text[:limit] + (note if isinstance(text, str) else note.encode())
