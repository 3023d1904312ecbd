"""Working runs: what adapters build on.

To follow a wake from the ring to the park, read these in order:

    engine.py    takes a ring, loads the record, and hands it to the handler for its kind
    wake.py      the handler for a run: its methods are the six steps of a wake
    resuming.py  replays its journal
    inbox.py     takes in its messages
    live.py      the run in memory, which takes the turns
    planning.py  says whether it stays awake, and what it starts
    runner.py    starts the attempts of steps, and collects how they end
    retrying.py  says what follows an attempt that has failed
    commits.py   what each commit of a wake holds
    lease.py     makes those commits, as the run's only writer
"""

from torpor.engine.budget import Budget
from torpor.engine.dispatcher import Dispatcher
from torpor.engine.engine import Engine
from torpor.engine.middleware import StandIns
from torpor.engine.observer import Observer

__all__ = ["Budget", "Dispatcher", "Engine", "Observer", "StandIns"]
