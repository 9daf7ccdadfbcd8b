"""The statistics behind `summary`. Start at `summarise.py`."""
