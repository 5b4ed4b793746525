"""Views without dimensions, such as `a[0, ...]`. Each is compiled as a copy of its element.

That is right until its array is written. From then on the view must not be used.
"""

import weakref
from collections.abc import Callable, Container

from tuner.frontends.values import Refusal, Storage, Tensor


def _refusal(what: str) -> Refusal:
    return Refusal(
        f"a view without dimensions {what}. Take a number, as `a[0]`, or a row, as `a[:1]`"
    )


def require_no_view(number: object) -> None:
    """For one that is to be copied where paths meet."""
    if isinstance(number, Tensor) and number.is_boxed and number.views is not None:
        raise _refusal("passes through a loop or a branch")


class ElementViews:
    def __init__(self) -> None:
        #: Each with the number of loops around the place where it was made.
        self._views: list[tuple[weakref.ref[Tensor], int]] = []
        #: The scalars that stand in for outdated views, each with the line of the write.
        self._outdated: dict[str, int] = {}

    def add(self, view: Tensor, loops: int) -> None:
        self._views.append((weakref.ref(view), loops))

    def outdate(
        self, storage: Storage, loops: int, line: int, scalar: Callable[[str], Tensor]
    ) -> None:
        """After a write. In a loop, an earlier statement would see it in the next turn."""
        self._views = [(ref, depth) for ref, depth in self._views if ref() is not None]
        for ref, depth in self._views:
            if (view := ref()) is not None and view.views is storage:
                if depth < loops:
                    raise _refusal("is kept while a loop writes its array")
                view.element, view.storage = scalar(view.type).element, None
                self._outdated[view.place().array] = line

    def check(self, used: Container[str]) -> None:
        for line in (line for name, line in self._outdated.items() if name in used):
            raise _refusal(f"is used after line {line} has written its array")
