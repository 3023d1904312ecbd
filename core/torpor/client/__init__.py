"""Starting, watching and steering runs from outside, on a store or through a function's URL."""

from torpor.client.blocking import SyncClient, SyncRun, connect_sync
from torpor.client.client import Client
from torpor.client.connecting import connect, open_backend
from torpor.client.run import Run

__all__ = ["Client", "Run", "SyncClient", "SyncRun", "connect", "connect_sync", "open_backend"]
