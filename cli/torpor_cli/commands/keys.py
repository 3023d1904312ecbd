"""`torpor keygen` and `torpor rekey`."""

from dataclasses import asdict

import typer

from torpor.control.control import Control
from torpor.model.errors import BadInput
from torpor.model.keys import generate_key
from torpor_cli import options
from torpor_cli.output import complain, count, print_json, say
from torpor_cli.target import Target, needs_extra

_LISTED = 5


def keygen() -> None:
    """Print a new key for TORPOR_KEYS.

    Keep it with your other secrets. Without it, nobody can read the runs that it encrypts.

    Examples:
        torpor keygen
    """
    print(generate_key())


async def rekey(json: options.Json = False, store: options.Store = None) -> None:
    """Put all encrypted runs under the first key of TORPOR_KEYS.

    First give every worker, function and client TORPOR_KEYS=NEW,OLD. They go on working meanwhile.
    Once this exits with 0, the store no longer needs the old key. Older backups still do.

    Examples:
        torpor rekey
        torpor rekey --store dynamodb://orders
    """
    with needs_extra("encryption", "torpor rekey"):
        from torpor.control import rekey as rekeying

    target = Target(store)
    if target.is_function:
        raise BadInput(f"torpor rekey needs a store, and {target} is a function's URL.")
    # A mistyped path must not pass for a store that needs no old key.
    if target.missing_file_message:
        raise BadInput(target.missing_file_message)
    async with target.open() as backend:
        assert isinstance(backend, Control)
        result = await rekeying.rekey(backend.table, backend.directory)
    if json:
        print_json(asdict(result), indent=2)
    else:
        say(f"Put {count(result.rewritten, 'record')} under the key whose id is {result.key}.")
        if result.plain:
            say(f"{count(result.plain, 'run')} from before encryption stayed in plain text.")
        if not result.left:
            say("This store needs no other key.")
    if result.left:
        reasons = [f"{id}: {why}" for id, why in [*result.left.items()][:_LISTED]]
        left = count(len(result.left), "record")
        complain("\n".join([f"Keep the older keys: {left} could not be rewritten.", *reasons]))
        raise typer.Exit(1)
