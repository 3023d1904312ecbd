"""The promises that must hold, checked against what the store really holds.

`Journals` follows every run, and tells the other oracles of each write. Each checks one feature.
"""
