"""What is done to runs from outside, as writes to a store. The engine and the client both use it.

control.py       `Control`, with one method for each of a client's verbs. Begin here.
table.py         `Table`, the only way to a store
directory.py     the deployed apps, and their timers
batches.py       many small jobs, a few at a time
reading.py       reading a long journal in bounded memory

starting.py, signal_start.py, scheduling.py, forks.py    making a run
messaging.py, questions.py, events.py, streams.py        talking to runs
lifecycle.py, rewind.py                                  suspend, cancel and retry
unread.py, waits.py                                      the summary in a run's record
backfill.py, moving.py, rekey.py                         looking after a store

inspection/   listing runs, and showing how they stand
deletion/     removing runs
limits/       the records of limits
blobs/        results that are too large for a journal
doctor/       `torpor doctor`
"""
