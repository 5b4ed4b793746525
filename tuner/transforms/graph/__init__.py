"""Rewrites of an SDFG's graph, written for CPUs. Most work on the loop nests of `nests`."""
