"""Limits, as records: one for each name and key that is in use.

There is no lock and no owner. Whoever wants a change reads the record, applies the rules, and
commits on the condition that nobody else has. A ticket goes through these steps:

1. Its run records a `Claim`. From then on the run will give the place back, however it ends.
2. With a place free and nobody waiting, it goes straight to 5.
3. It **joins** the queue, which is the record's inbox, and its run parks.
4. Whoever frees a place **offers** it to the first waiter, and sends that run a message.
5. It **enters**, by a write. Only that write decides, so an offer can safely be taken back, and a
   rate is checked against the time at which the attempt really starts.
6. It **leaves**. The last to leave deletes the record.

The record is due whenever a holder is to be checked against its run's claims. That mends whatever
a crash has cut short.

    allowance.py   the rules of counts and rates, with no I/O
    queue.py       the waiters, in order
    records.py     a batch of requests, as one commit
    claimants.py   what a ticket's run says of it, and messages to that run
    listing.py     `client.limits()`
"""
