"""Data on an NVIDIA GPU. All but `tiling.py` needs CuPy."""
