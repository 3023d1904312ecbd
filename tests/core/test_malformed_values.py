"""What the value codec does with data that it cannot have written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.test_values import Money
from torpor.model.errors import BadInput, UnknownClass
from torpor.model.failures import decode_error, describe_error, error_traceback
from torpor.model.values import (
    check,
    decode,
    decode_or_plain,
    to_plain,
)
from torpor.model.values.scalars import SCALARS


@pytest.mark.parametrize(
    "data",
    [
        {"$": "pickle", "v": ""}, {"$": "tuple"}, {"$": "tuple", "v": "ab"}, {"$": [], "v": 1},
        {"$": "set", "v": [[]]}, {"$": "dict", "v": [[{}, 1]]}, {"$": "dict", "v": [[1]]},
        {"$": "bytes", "v": "!"}, {"$": "decimal", "v": "x"}, {"$": "model", "c": 1, "v": {}},
        {"$": "datetime", "v": "2026-01-01T00:00:00[../../etc/passwd]"}, [object()],
        {"$": "timedelta", "v": ""}, {"$": "date", "v": "2026-01-01", "c": {}},
    ],
)  # fmt: skip
def test_malformed_data_is_refused(data):
    for read in (check, decode):
        with pytest.raises(BadInput, match="malformed"):
            read(data)


TAGS = [*SCALARS, "tuple", "set", "dict", "enum", "dataclass", "model", "rootmodel", "field"]
CLASSES = [
    f"{Money.__module__}:{name}" for name in ("Money", "Access", "Customer", "Page[int]", "Tags")
]
ERRORS = [f"builtins:{name}" for name in ("OSError", "UnicodeDecodeError", "ExceptionGroup", "int")]
words = st.sampled_from(["amount", "root", "name", "start", "1", "YQ==", "2026-01-01"])
trees = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=4) | words,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.dictionaries(words, inner, max_size=2),
        st.fixed_dictionaries(
            {"$": st.sampled_from(TAGS), "v": inner, "c": st.sampled_from(CLASSES)},
            optional=dict.fromkeys("gnpux", inner),
        ),
        st.fixed_dictionaries(
            {"classes": st.lists(st.sampled_from(ERRORS), max_size=2)},
            optional=dict.fromkeys(["args", "attributes", "members", "message"], inner),
        ),
    ),
    max_leaves=6,
)


@given(trees)
def test_any_json_is_read_or_refused(data):
    for read in (check, decode, decode_or_plain, to_plain):
        try:
            read(data)
        except (BadInput, UnknownClass) as error:
            assert str(error)
    assert isinstance(decode_error(data), BaseException)
    assert isinstance(describe_error(data) + error_traceback(data), str)
