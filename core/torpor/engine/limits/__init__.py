"""Limits, from the side of a run. `torpor.control.limits` has the records and the protocol.

No limit is in a journal, but for the entry into a hold. Each wake compares what the run's code
*needs* now with what its record *claims*, and asks for or gives back the difference. That one rule
is why a changed `limit=` stalls nothing, and why a retried or forked run queues again.

    needs.py       the steps, holds and workflow that need a place
    claims.py      the run's claims, in memory
    deadlock.py    finding a wait that could never end
    lobby.py       a moment's wait in memory, for a place that a quick step has
    desk.py        an engine's requests to limits, in batches; and the handler for their records

`torpor.engine.admission` is the part of a wake that makes the needs and the claims agree.
"""
