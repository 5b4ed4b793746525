"""Progress bars."""

import sys

from tqdm import tqdm


def progress_bar(description: str) -> tqdm:
    """Shown in a terminal or a notebook, and silent when piped."""
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(total=0, desc=description, unit=" candidates", disable=disable, leave=False)


def announce(step: str) -> None:
    """Say on a terminal what takes the next seconds."""
    if sys.stderr.isatty():
        tqdm.write(step, file=sys.stderr)
