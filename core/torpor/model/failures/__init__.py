"""Stores an exception, and rebuilds it so that the same `except` catches it on every replay.

A stored exception is a JSON object: its class and that class's bases, its message, its traceback
as text, its arguments and attributes, its cause, and the members of a group.

    writing, reading   the exception as a whole
    parts              one argument or attribute: the value codec, with three more tags
    exchanges          the responses, requests and headers of HTTP clients
    boto               the exception classes that botocore makes at run time
    redaction          what keeps credentials out of all of it
    lost               what stands in for a part that could not be stored
    summary            a stored exception as text, with no class at hand

Format 1 has none of the newer keys and tags, so the one reader delivers it as it always did.
"""

from torpor.model.failures.reading import decode_error
from torpor.model.failures.summary import describe_error, error_traceback
from torpor.model.failures.writing import encode_error

__all__ = ["decode_error", "describe_error", "encode_error", "error_traceback"]
