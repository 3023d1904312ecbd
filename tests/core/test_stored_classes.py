"""How a stored value finds its class again, when the code has changed or the class has moved."""

import functools
import subprocess
import sys
import types
from dataclasses import dataclass

import pytest

from tests.core.test_values import stored
from torpor.model.errors import UnknownClass
from torpor.model.values import (
    decode,
    decode_or_plain,
    return_hint,
)


@pytest.fixture
def deploy(monkeypatch):
    def load(source, name="storefront"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        imports = "import dataclasses, enum, typing; from pydantic import BaseModel\n"
        exec(imports + source, vars(module))
        return module

    return load


KINDS = [
    "@dataclasses.dataclass\nclass Order:",
    "class Order(BaseModel):",
    "class Order(typing.NamedTuple):",
]


@pytest.mark.parametrize("head", KINDS)
def test_class_may_gain_a_field_with_a_default(deploy, head):
    data = stored(deploy(f"{head}\n id: int").Order(id=1))
    shop = deploy(f"{head}\n id: int\n note: str = 'none'")
    assert decode(data) == shop.Order(id=1)


@pytest.mark.parametrize("head", KINDS)
@pytest.mark.parametrize(
    ("body", "cause"),
    [("id: int\n note: str", "'note' is new and has no default"), ("key: int = 0", "field 'id'")],
)
def test_class_that_no_longer_fits_is_named(deploy, head, body, cause):
    data = stored(deploy(f"{head}\n id: int").Order(id=1))
    deploy(f"{head}\n {body}")
    with pytest.raises(UnknownClass, match=f"Order no longer fits.*{cause}"):
        decode(data)
    assert decode_or_plain(data) in ({"id": 1}, (1,))


def test_model_that_ignores_extras_may_drop_a_field_along_with_its_class(deploy):
    old = deploy(
        "from pydantic import HttpUrl\nclass Line(BaseModel):\n sku: str\n"
        "class Order(BaseModel, extra='allow'):\n id: int\n line: Line\n link: HttpUrl"
    )
    data = stored(old.Order(id=1, line={"sku": "a"}, link="https://example.com", more=2))
    shop = deploy("class Order(BaseModel):\n id: int")
    assert decode(data) == shop.Order(id=1)
    assert decode(data).model_fields_set == {"id"}


def test_model_may_trade_a_field_that_was_never_set_for_a_new_one(deploy):
    data = stored(deploy("class Order(BaseModel):\n id: int\n old: int = 0").Order(id=1))
    shop = deploy("class Order(BaseModel):\n id: int\n new: int = 5")
    assert decode(data) == shop.Order(id=1)


@pytest.mark.parametrize("head", [KINDS[0], "class Order(BaseModel, extra='forbid'):"])
def test_class_that_does_not_ignore_extras_may_not_drop_a_field(deploy, head):
    data = stored(deploy(f"{head}\n id: int\n note: str").Order(id=1, note="a"))
    deploy(f"{head}\n id: int")
    with pytest.raises(UnknownClass, match="no longer has the field 'note'"):
        decode(data)


def test_enum_member_is_found_by_name_when_its_number_shifts(deploy):
    data = stored(deploy("State = enum.Enum('State', 'NEW PAID', module='storefront')").State.PAID)
    shop = deploy("State = enum.Enum('State', 'NEW HELD PAID')")
    assert decode(data) is shop.State.PAID
    deploy("State = enum.Enum('State', 'NEW HELD')")
    with pytest.raises(UnknownClass, match="no member 'PAID'"):
        decode(data)


def test_moved_classes_are_found_through_the_return_annotation(deploy):
    source = (
        "@dataclasses.dataclass\nclass Line:\n sku: str\n"
        "@dataclasses.dataclass\nclass Order:\n lines: 'list[Line]'\n"
        "def fetch() -> 'dict[str, Order | OnlyWhenTypeChecking]': ..."
    )
    old = deploy(source)
    data = stored({"a": old.Order([old.Line("x")])})
    deploy("")
    new = deploy(source, "orders")
    assert decode(data, return_hint(new.fetch)) == {"a": new.Order([new.Line("x")])}
    with pytest.raises(
        UnknownClass, match="Order was not found in the module storefront.*annotation"
    ):
        decode(data)
    assert decode_or_plain(data) == {"a": {"lines": [{"sku": "x"}]}}


def test_local_class_is_found_through_any_kind_of_callable():
    @dataclass(frozen=True)
    class Local:
        n: int

    def make(n=1) -> "Local":
        return Local(n)

    class Maker:
        def __call__(self) -> Local | None: ...
        def make(self) -> list[Local]: ...

    for fn in (
        make,
        functools.partial(make, 1),
        functools.cache(make),
        Maker(),
        Maker().make,
        Local,
    ):
        assert decode(stored(Local(1)), return_hint(fn)) == Local(1)
    for fn in (len, dict, lambda: 1, 5):
        with pytest.raises(UnknownClass, match="inside a function"):
            decode(stored(Local(1)), return_hint(fn))
    assert decode_or_plain(stored([{Local(1)}, {Local(1): 2}])) == [[{"n": 1}], {'{"n": 1}': 2}]


def test_generic_model_is_rebuilt_where_it_was_never_parametrised(deploy):
    source = "T = typing.TypeVar('T')\nclass Page(BaseModel, typing.Generic[T]):\n item: T"
    data = stored(deploy(source).Page[list[int]](item=[1]))
    shop = deploy(source)
    assert type(decode(data)) is shop.Page[list[int]]


def test_script_and_its_import_share_classes_and_load_no_heavy_module(tmp_path):
    (tmp_path / "orders.py").write_text(
        "import dataclasses, json, sys\n"
        "from torpor.model.values import decode, encode\n"
        "from torpor.model import digest, failures\n"
        "from torpor.workflow import inputs\n"
        "@dataclasses.dataclass\nclass Order:\n id: int\n"
        "if __name__ == '__main__':\n"
        " assert decode(encode(Order(1))) == Order(1)\n"
        " def flow(ctx, n: int, wait: 'Duration', url: str | None = None): ...\n"
        " taken = inputs.Inputs(flow)\n"
        " taken.arguments(taken.accept([], {'wait': '1m'}, {'n': '3'})), taken.parameters()\n"
        " assert not {'pydantic', 'zoneinfo', 'decimal'} & set(sys.modules)\n"
        " print(json.dumps(encode(Order(1))))"
    )
    run = functools.partial(subprocess.check_output, cwd=tmp_path, text=True)
    data = run([sys.executable, "orders.py"])
    reader = f"from orders import *; print(decode(json.loads({data!r})) == Order(1))"
    assert run([sys.executable, "-c", reader]) == "True\n"


def test_decoding_imports_and_calls_nothing_that_the_data_names(deploy):
    lazy = deploy(
        "asked = []\ndef __getattr__(name): asked.append(name)\nclass Thing:\n"
        " def __new__(cls): asked.append(cls)"
    )
    for name in ("this:s", "storefront:Missing", "storefront:Thing", "storefront:__getattr__"):
        for tag in ("dataclass", "enum"):
            with pytest.raises(UnknownClass):
                decode({"$": tag, "c": name, "v": {}})
    assert "this" not in sys.modules
    assert lazy.asked == []
