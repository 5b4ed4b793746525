"""Tune programs of `gt4py.next`, and replay the reports inside its toolchain.

GT4Py translates programs in worker processes that never see an array. So tuning is a step of its
own, which starts from `capture` or `record`, and `tuned_backend` only replays what it found.
"""

try:
    from tuner.gt4py.capturing import capture
    from tuner.gt4py.replay import tuned_backend
    from tuner.gt4py.time_step import TimeStep, record
    from tuner.gt4py.toolchain import build_settings
except ImportError as error:
    raise ImportError(
        f"tuner.gt4py needs GT4Py 1.2.6 and Python 3.12 or later: pip install 'dace-tuner[gt4py]' "
        f"({error})."
    ) from error

__all__ = ["TimeStep", "build_settings", "capture", "record", "tuned_backend"]
