"""The two exceptions that users meet."""


class TunerError(Exception):
    """Tuning cannot go on. The message says why and what to do."""


class Illegal(Exception):
    """A rewrite does not apply to this region, or might change its results."""


def describe(error: BaseException) -> str:
    """An exception as a reason fit for a report."""
    if isinstance(error, Illegal | TunerError):
        return str(error)
    return f"{type(error).__name__}: {error}"[:2000]
