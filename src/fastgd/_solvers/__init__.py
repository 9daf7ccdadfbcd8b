"""The iterations, written once for every kind of data."""
