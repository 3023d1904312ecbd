"""The option `connection`: a start that is written in the caller's own transaction.

Such a start goes through a second `Control`, whose store is a view through the caller's connection.
So it follows the same rules, and passes the same store wrappers, as any other start.
"""

from typing import Any, cast

from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.backend import Backend
from torpor.model.errors import BadInput
from torpor.model.transactions import Transaction


def transaction_of(backend: Backend, connection: Any) -> Transaction:
    """Raises `BadInput` if the backend cannot write through this connection."""
    store = backend.table.store if isinstance(backend, Control) else None
    find = getattr(store, "transaction_of", None)
    if find is None:
        target = "a function's URL" if store is None else "another kind of store"
        raise BadInput(
            f"connection= needs a client of a Postgres store, and this one is for {target}.\n"
            '    right: connect("postgresql://...") or Simulator(app, store="postgresql://...")'
        )
    return cast(Transaction, find(connection))


def backend_in(backend: Backend, transaction: Transaction | None) -> Backend:
    """The backend for one call, which writes in the transaction if there is one."""
    if transaction is None:
        return backend
    control = cast(Control, backend)
    inside = Control(Table(transaction.store(), control.table.now), control.directory)
    inside.table.may_roll_back = True
    inside.apps.update(control.apps)
    return inside
