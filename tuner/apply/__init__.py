"""Replay a recipe, and confirm it on the whole program."""
