"""What the strides of a caller's array tell, whether or not it has gaps."""

from typing import Any


def axes_by_stride(array: Any) -> list[int]:
    """The outermost first."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def memory_order(array: Any) -> str:
    """That of what NumPy computes from it: "C", "F", or else the axes, as in "102"."""
    axes = [n for n in axes_by_stride(array) if array.shape[n] > 1 and array.strides[n]]
    if axes == sorted(axes):
        return "C"
    return "F" if axes[::-1] == sorted(axes) else "".join(map(str, axes))


def may_overlap_itself(array: Any) -> bool:
    extent = array.itemsize
    for axis in axes_by_stride(array)[::-1]:
        length, step = array.shape[axis], abs(array.strides[axis])
        if length > 1 and step < extent:
            return True
        extent += (length - 1) * step
    return False
