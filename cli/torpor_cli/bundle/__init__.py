"""Packing a workflow with Torpor and its libraries, for a platform to run.

It needs only the standard library, npm and pip, so that it runs straight from Torpor's wheel.
`libraries.py` installs the libraries for every platform; each platform's module lays them out.
"""
