"""Removing runs, with all that is stored for them.

deleting.py        a client's delete of one run
erasing.py         a client's delete of a run with its descendants
descendants.py     finding those descendants
erasure_notes.py   stopping a child that is started after its family was deleted
event_waiters.py   taking a run out of the queues of events
removal.py         removing the records of a run that has ended, also when `retain` is over
"""
