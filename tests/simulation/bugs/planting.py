"""How a bug is planted, and how the seed that catches it is found."""

import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import NamedTuple

import pytest

from tests.simulation.mix import seeds_with, simulate

KNOWN_SEEDS = Path(__file__).with_name("seeds.json")
BUGS = {}
STAGED_BUGS = {}
_MOST_SEEDS = 1000


class Patch(pytest.MonkeyPatch):
    def __call__(self, *args):
        self.setattr(*args)

    def edit(self, function, old, new):
        """Change a piece of a function's source, for a guard that is only one of its lines."""
        function = inspect.unwrap(getattr(function, "fget", function))
        source = textwrap.dedent(inspect.getsource(function))
        if source.count(old) != 1:
            raise LookupError(
                f"{function.__qualname__} must have {old!r} once. Has the guard moved?"
            )
        module = compile(source.replace(old, new), function.__code__.co_filename, "exec")
        codes = (each for each in module.co_consts if isinstance(each, CodeType))
        self.setattr(function, "__code__", next(c for c in codes if c.co_name == function.__name__))


class Bug(NamedTuple):
    plant: Callable
    kind: str
    complaint: str
    traits: tuple
    """For a rare bug: only the seeds that have all of these are worth trying."""

    def first_to_catch_it(self, seeds):
        """None if none does. Any other complaint is no proof, and is passed over."""
        with Patch.context() as patch:
            self.plant(patch)
            for seed in seeds:
                try:
                    simulate(seed, self.kind)
                except AssertionError as error:
                    if re.search(self.complaint, str(error)):
                        return seed
        return None

    def find(self):
        known = json.loads(KNOWN_SEEDS.read_text()).get(self.plant.__name__, 0)
        others = itertools.islice(seeds_with(self.traits, self.kind), _MOST_SEEDS)
        return self.first_to_catch_it(itertools.chain([known], others))


def planted(kind, complaint, *traits):
    def register(plant):
        BUGS[plant.__name__] = Bug(plant, kind, complaint, traits)
        return plant

    return register


class StagedBug(NamedTuple):
    plant: Callable
    test: str
    complaint: str


def planted_for(file, test, complaint="AssertionError"):
    """For a bug that the test `test_<test>` must catch. `core/wake` is tests/core/test_wake.py."""
    folder, name = file.split("/")

    def register(plant):
        test_id = f"tests/{folder}/test_{name}.py::test_{test}"
        STAGED_BUGS[plant.__name__] = StagedBug(plant, test_id, complaint)
        return plant

    return register
