"""Showing runs to the outside. Nothing here writes to a store.

finding.py     which runs match some filters
history.py     a record as a `RunInfo`, and journal entries as `Event`s
paging.py      a listing, a history or a journal, in parts that fit in a reply
standing.py    what holds one run up
relatives.py   a run's family tree, and the stalled runs that others wait for
overview.py    the summary of a whole store
causes.py      a stored error in one line, by which runs are grouped
lateness.py    when a run is overdue
"""
