"""Rewrites for CUDA devices.

A kernel is a top-level map that runs on the device. Its last dimension is x, the one before is y,
and all others share z. In a plain kernel one iteration is one thread.
"""
