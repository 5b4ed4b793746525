"""Rewrites of the loop tree that bring a value and its uses together."""
