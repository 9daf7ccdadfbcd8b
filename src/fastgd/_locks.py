"""A lock for each estimator, so that threads take turns to add chunks to it.

A lock cannot be pickled or copied, so the locks are kept here and not in the estimators. Each one
lasts only as long as some thread refers to it.
"""

import os
import threading
import weakref


class _Registry:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.guard = threading.Lock()
        self.locks: weakref.WeakValueDictionary[int, threading.Lock] = weakref.WeakValueDictionary()


_registry = _Registry()
if hasattr(os, "register_at_fork"):
    # A forked child has none of the other threads, so it could never get a lock that they held.
    os.register_at_fork(after_in_child=_registry.reset)


def lock_of(model: object) -> threading.Lock:
    """Return the estimator's lock, which is the same one for all threads that ask at once."""
    with _registry.guard:
        return _registry.locks.setdefault(id(model), threading.Lock())
