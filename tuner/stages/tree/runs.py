"""Finding the consecutive statements that one step can take together."""

from collections.abc import Callable

#: A run is given up once this many more statements have not made it legal.
_PATIENCE = 4


def furthest_end(least: int, most: int, is_legal: Callable[[int], object]) -> int:
    """Of a run that may end after `least`, and up to `most`. It is `least` if no such end is legal.

    One illegal end does not stop the search: a statement may need later ones to be understood.
    """
    found = least
    for end in range(least + 1, most + 1):
        if end > found + _PATIENCE:
            break
        if is_legal(end):
            found = end
    return found
