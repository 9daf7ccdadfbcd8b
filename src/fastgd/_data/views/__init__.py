"""Data that is derived from other data. Start at `factored.py`, which is the simpler.

factored.py    an R factor that stands in for the rows of a stream
partialled.py  some columns and y with the fixed effects removed, for their statistics
"""
