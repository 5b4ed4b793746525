"""A state as a list of loop nests in execution order.

Rewriting a dataflow graph in place means mending access nodes, connectors and ordering edges at
every step. Here a transform lifts the state to a `Plan`, rearranges immutable items, and lowers it
again; all edges are then derived, in one place, from the order of the items.
"""
