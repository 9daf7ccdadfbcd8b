"""Data that is derived from other data, and that the solvers can fit as they would any backend.

`factored.py` is the simplest place to start: an R factor that stands in for the rows of a stream.
"""
