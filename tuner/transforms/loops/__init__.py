"""Rewrites of the loop tree that change the order in which iterations run."""
