"""The line by which runs with the same trouble are grouped."""

import pytest

from torpor.control.inspection.causes import cause_of


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("Declined: card 4111 of ada@example.com.", "Declined: card … of …."),
        ("KeyError: 'total'", "KeyError: 'total'"),
        ("Http2Error: status 503 after 1.5s\nmore", "Http2Error: status 503 after …"),
        ("Fatal: no parcel for oak, or oaks", "Fatal: no parcel for …, or oaks"),
        ("Fatal: 7f3a9c2e-11aa-4b5c is gone", "Fatal: … is gone"),
        ("TimeoutError", "TimeoutError"),
        ('Run "oak" is stalled: it has no version 2.\nRoll back.', "it has no version 2."),
    ],
)
def test_cause_leaves_out_what_differs_from_run_to_run(error, cause):
    assert cause_of("oak", error) == cause
