"""A seeded simulation of the real engine under faults. CONTRIBUTING.md says how to run it.

mix.py         the kinds of seed, and each one's share
scenario.py    what every kind has: workers, a store, faults, and a way to fail
faults.py      the bad network, the wrong clocks, and the processes that die
clock.py       the event loop, with virtual time
storm.py       two minutes of faults and then calm, which most kinds go through
runs.py        random programs (programs.py, player.py) and an operator (triggers.py)
    plans.py       the kinds that are made of those
talking.py, schedules.py, outages.py    the kinds that have workflows of their own
oracles/       the promises, checked against each write that the store applies
bugs/          the planted bugs, each of which some seed must catch
"""
