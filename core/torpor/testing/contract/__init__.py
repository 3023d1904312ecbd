"""The contract suite: each check is one behaviour that every `Store` must have.

    for check in CHECKS:
        await check(store)

Checks make up their own ids and app names, so they can share a store. They leave records behind,
so give them a scratch one. They need no pytest, thread or socket, and also run under Pyodide.
"""

from torpor.testing.contract import finding, inbox, labels, records  # noqa: F401
from torpor.testing.contract.kit import CHECKS, new_record, successor

__all__ = ["CHECKS", "new_record", "successor"]
