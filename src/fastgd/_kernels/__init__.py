"""The compiled passes over X: the only layer that knows about instruction sets and threads."""
