"""Rewrites of the loop tree that hand a nest to a routine made for it."""
