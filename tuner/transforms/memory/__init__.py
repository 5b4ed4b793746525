"""Rewrites of the loop tree that change where temporaries live."""
