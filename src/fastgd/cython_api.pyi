"""The capsules of the C functions that cython_api.pxd declares. It has no Python functions."""

__pyx_capi__: dict[str, object]
