"""Carry what won in one place over to places of the same structure."""
