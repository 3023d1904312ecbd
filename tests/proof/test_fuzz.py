"""The fuzzer's checks without the fuzzer: on seeded changes to its seeds, and on planted bugs."""

import contextlib
import random
import zlib

import pytest

from tests.proof.fuzz_targets import TARGETS, history_with_only
from tests.proof.mutations import mutate_bytes, mutate_json
from torpor import StoreError
from torpor.control.inspection import paging
from torpor.model import journal_text, segments
from torpor.model.journal_text import read_message, read_pages
from torpor.model.values import decoding
from torpor_gcp import finding

FEWER_TRIES = {"cursor": 200, "cloud-cursor": 40, "segment": 200}
"""For the targets that are slow."""


def fuzz_blindly(name):
    target = TARGETS[name]
    seeds = target.seeds()
    for number in range(FEWER_TRIES.get(name, 1000)):
        data = random.Random(number).choice(seeds)
        target.check(mutate_bytes(data, number))
        with contextlib.suppress(ValueError):
            data = mutate_json(data, number)
        target.check(data)


@pytest.mark.parametrize("name", TARGETS)
def test_parser_reads_or_refuses_each_input(name):
    fuzz_blindly(name)


def a_missing_field_is_read_as_zero(patch):
    zeros = [[[0] * len(missing) for missing in by_count] for by_count in journal_text._NULLS]
    patch(journal_text, "_NULLS", zeros)


def a_malformed_value_raises_what_it_likes(patch):
    patch(decoding, "_malformed", lambda error: error)


def a_cursor_skips_a_page(patch):
    patch(paging._Place, "cursor", lambda place, way: f"{way}{place.page + bool(place.page)}")


def firestore_misreads_the_name(patch):
    read = finding._read_cursor
    patch(finding, "_read_cursor", lambda cursor: (read(cursor)[0], "torpor_records/~"))


def a_segment_that_was_cut_short_is_read(patch):
    def unpack(data, most):
        with contextlib.suppress(zlib.error, UnicodeError):
            return zlib.decompressobj().decompress(data[:-4]).decode()
        raise StoreError("Damaged.")

    patch(segments, "unpack", unpack)


@pytest.mark.parametrize(
    ("name", "bug", "error"),
    [
        ("journal", a_missing_field_is_read_as_zero, AssertionError),
        ("value", a_malformed_value_raises_what_it_likes, (KeyError, TypeError, ValueError)),
        ("cursor", a_cursor_skips_a_page, AssertionError),
        ("cloud-cursor", firestore_misreads_the_name, AssertionError),
        ("segment", a_segment_that_was_cut_short_is_read, zlib.error),
    ],
    ids=[*TARGETS],
)
def test_planted_bug_is_caught(name, bug, error, monkeypatch):
    TARGETS[name].seeds()  # They are made once, and must be made without the bug.
    bug(monkeypatch.setattr)
    with pytest.raises(error):
        fuzz_blindly(name)


@pytest.mark.parametrize(
    "page",
    ["", "[]", '"a"', "[1],[2]", "[1,[0", "[1,2]", "[1,[]]", "[1,[99]]", "[1,[-1]]", "[1,[0,1,2]]"],
)
def test_damaged_page_is_named(page):
    with pytest.raises(StoreError, match="page of the journal .* changed in the store"):
        read_pages([page])


@pytest.mark.parametrize("page", ["[1e99,[0,null]]", "[NaN,[0,null]]", '[1,[0,{"$":7}]]'])
def test_page_of_the_right_shape_with_wrong_fields_is_named_in_a_history(page):
    with pytest.raises(StoreError, match="page of the journal .* changed in the store"):
        history_with_only(page)


@pytest.mark.parametrize("message", ["", "[]", "{}", "[[]]", '["signal"]', '["signal",1'])
def test_damaged_message_is_named(message):
    with pytest.raises(StoreError, match="message in the inbox .* changed in the store"):
        read_message(message)
