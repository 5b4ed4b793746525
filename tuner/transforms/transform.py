"""The record that holds all there is to know about one transform."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tuner.cutouts.cut import Cutout
from tuner.cutouts.regions import Kind, Region
from tuner.errors import Illegal
from tuner.transforms.gpu import kernels

#: Changes a region according to a JSON configuration, or raises `Illegal`.
Rewrite = Callable[[Region, Any], None]

#: The bound on a parameter that has none of its own.
LARGEST = 2**31


@dataclass(frozen=True)
class Parameter:
    """A value in a transform's configuration that a space can set."""

    transform: str
    #: The keys and indices that lead to it in a configuration.
    path: tuple[str | int, ...] = ()
    #: The whole numbers or the words that it can be. None for an order of dimensions.
    domain: range | tuple[str, ...] | None = None
    #: What it counts as in a configuration that lacks it.
    absent: Any = None


def host_only(rewrite: Rewrite, region: Region, config: Any) -> None:
    """For what is about OpenMP, SIMD or a thread's stack."""
    on_device = (kernels.is_on_device(desc) for desc in region.sdfg.arrays.values())
    if kernels.kernels_in(region) or (region.kind == "program" and any(on_device)):
        raise Illegal("this transform is for CPUs, and the region runs on a GPU")
    rewrite(region, config)


def any_device(rewrite: Rewrite, region: Region, config: Any) -> None:
    """For what sees to kernels itself."""
    rewrite(region, config)


def always_exact(cutout: Cutout, configs: list[Any]) -> list[Any]:
    """For what keeps every operation, and the order of every sum."""
    return configs


def never_exact(cutout: Cutout, configs: list[Any]) -> list[Any]:
    """For what rounds differently."""
    return []


def exact_without_sums(cutout: Cutout, configs: list[Any]) -> list[Any]:
    """For what changes the order in which a map adds."""
    return [] if has_sums(cutout) else configs


def has_sums(cutout: Cutout) -> bool:
    return any(getattr(edge.data, "wcr", None) for edge, _ in cutout.sdfg.all_edges_recursive())


@dataclass(frozen=True, eq=False)
class Transform:
    """A rewrite and the facts about it. Calling the record runs the rewrite."""

    #: Saved reports refer to the name and the configurations, so neither may change its meaning.
    name: str
    rewrite: Rewrite
    _: KW_ONLY
    #: What it does, in a sentence for people.
    summary: str
    #: The regions that it is made for.
    kind: Kind
    #: Reports record it. Raise it whenever the rewrite makes another graph than before, so that a
    #: replay of an older recipe is checked again.
    version: int = 1
    #: The configurations that `TransformTuner` tries. None if that tuner does not offer it.
    options: Sequence[Any] | Callable[[Cutout], list[Any]] | None = None
    #: Turns a tuner's configurations into those that it may try with `exact=True`.
    exact: Callable[[Cutout, list[Any]], list[Any]] = always_exact
    #: Runs the rewrite, and decides what becomes of a region on a GPU.
    devices: Callable[[Rewrite, Region, Any], None] = host_only
    #: Whether it changes nothing but its region's state and the arrays that it uses.
    within_a_state: bool = False
    #: Whether it changes every part of a program, so that no region can be left out of it.
    changes_everything: bool = False
    #: Whether it only reorders work that is independent even where the arguments overlap.
    safe_with_overlap: bool = False
    #: Whether a space can allow it or leave it out by name.
    selectable: bool = True
    #: By the names that spaces use for them.
    parameters: Mapping[str, Parameter] = field(default_factory=dict)

    def __call__(self, region: Region, config: Any = None) -> None:
        self.devices(self.rewrite, region, config)
