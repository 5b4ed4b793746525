"""What isl is asked about the accesses of maps, and what the transforms make of its answers."""

import itertools
import random

import dace
import pytest

from tuner.errors import Illegal
from tuner.transforms.graph.nests import affine
from tuner.transforms.graph.nests.as_tree import is_written_first, may_meet
from tuner.transforms.graph.nests.dependence import owning_params, require_reorderable
from tuner.transforms.graph.nests.model import BoxAccess, Nest, Op


def access(index, write, dynamic=False):
    ranges = tuple((e, e, affine.ONE) for e in map(affine.parse, index.split(",")))
    whole = ((affine.ZERO, affine.parse("N - 1"), affine.ONE),) * len(ranges)
    return BoxAccess("t", ranges, write, whole, "t", dynamic=dynamic)


def put(index, source=None, dynamic=False):
    value = access(source, False) if source else BoxAccess.scalar("x", write=False)
    return Op.assignment(access(index, True, dynamic), value)


def get(index):
    return Op.assignment(BoxAccess.scalar("x", write=True), access(index, False))


def loop(form, header, *body):
    param, *bounds = header.split()
    return Nest.sequential({param: (*map(affine.parse, bounds), affine.ONE)[:3]}, body, (), form)


ALL = loop("map", "i 0 N-1", get("i"))
COVERED = {
    "forward": [put("0"), loop("up", "k 1 N-1", put("k", "k-1")), ALL],
    "backward": [put("N-1"), loop("down", "k 0 N-2", put("k", "k+1")), ALL],
    "two back": [put("0"), put("1"), loop("up", "k 2 N-1", put("k", "k-2")), ALL],
    "rows": [
        loop("map", "i 0 N-1", put("i,0")),
        loop("map", "i 0 N-1", loop("up", "k 1 M", put("i,k", "i,k-1"))),
    ],
    "even and odd": [
        loop("map", "k 0 N-1 2", put("k")),
        loop("map", "k 1 N-1 2", put("k")),
        ALL,
    ],
    "triangles": [
        loop("map", "i 0 N-1", loop("map", "j 0 i", put("i,j"), put("j,i"))),
        loop("map", "i 0 N-1", loop("map", "j 0 N-1", get("i,j"))),
    ],
    "same iteration": [loop("up", "k 0 M", put("0"), get("0"))],
}
EXPOSED = {
    "no start": [loop("up", "k 1 N-1", put("k", "k-1"))],
    "start too short": [put("1"), loop("up", "k 2 N-1", put("k", "k-2"))],
    "against the loop": [put("0"), loop("down", "k 1 N-1", put("k", "k-1"))],
    "ahead of the loop": [put("N-1"), loop("up", "k 0 N-2", put("k", "k+1"))],
    "in a map": [put("0"), loop("map", "k 1 N-1", put("k", "k-1"))],
    "gap": [put("0"), loop("map", "k 2 N-1", put("k")), ALL],
    "short": [loop("map", "k 0 N-2", put("k")), ALL],
    "step": [loop("map", "k 0 N-1 2", put("k")), ALL],
    "stride": [loop("map", "k 0 N-1", put("2*k")), ALL],
    "conditional": [loop("map", "k 0 N-1", put("k", dynamic=True)), ALL],
    "may not run": [loop("up", "k 0 M", put("0")), get("0")],
    "diagonal": [loop("map", "k 0 N-1", put("k,k")), get("0,1")],
    "other row": [put("1,0"), loop("up", "k 1 N-1", put("0,k", "1,k-1"))],
    "corner": [put("0,0"), put("1,1"), get("0,1")],
    "symbolic step": [loop("map", "k 0 N-1 M", put("k")), ALL],
    "subscript from the data": [put("p[0]"), get("p[0]")],
    "update": [put("0", "0")],
}


@pytest.mark.parametrize("case", COVERED | EXPOSED)
def test_which_items_see_only_their_own_writes(case):
    assert is_written_first((COVERED | EXPOSED)[case], "t") == (case in COVERED)


def parallel(headers, *body):
    """A map whose dimensions are separated by commas."""
    dimensions = {}
    for header in headers.split(","):
        dimensions |= loop("map", header).dimensions
    nest = Nest.sequential(dimensions, body)
    nest.entry.map.schedule = dace.ScheduleType.CPU_Multicore
    return nest


PLANE = "i 0 N-1, j 0 M-1"
INDEPENDENT = {
    "red from black": parallel("i 2 N-2 2", put("i", "i-1")),
    "rotated": parallel(PLANE, put("i+j,i-j")),
    "flattened": parallel(PLANE, put("L*i+j")),
    "short rows": parallel("i 0 N-1, j 0 3", put("4*i+j")),
    "other half": parallel("i 0 N-1", put("i", "i+N")),
}
DEPENDENT = {
    "neighbour": parallel("i 1 N-1", put("i", "i-1")),
    "same colour": parallel("i 2 N-2 2", put("i", "i-2")),
    "diagonals": parallel(PLANE, put("i+j")),
    "rows that overlap": parallel("i 0 N-1, j 0 4", put("4*i+j")),
    "diagonals of flattened rows": parallel(f"{PLANE}, k 0 K", put("L*i+j+k")),
    "transposed": parallel(PLANE, put("i,j", "j,i")),
}


@pytest.mark.parametrize("case", INDEPENDENT)
def test_a_map_with_independent_iterations_may_be_reordered(case):
    assert require_reorderable(INDEPENDENT[case]) is None


@pytest.mark.parametrize("case", DEPENDENT)
def test_a_map_whose_iterations_meet_keeps_its_order(case):
    with pytest.raises(Illegal, match="depend on each other through 't'"):
        require_reorderable(DEPENDENT[case])


def test_a_parameter_owns_its_elements_only_if_it_does_in_every_turn_of_the_loops_around():
    nest = parallel(PLANE, put("i,j+k"))
    assert owning_params(["t"], nest, {}) == ["i", "j"]
    assert owning_params(["t"], nest, loop("up", "k 0 K").dimensions) == ["i"]


def values(bounds, known):
    first, last, step = (int(affine.substitute(each, known)) for each in bounds)
    return [affine.parse(value) for value in range(first, last + 1, step)]


def elements(box, known):
    return set(itertools.product(*(values(bounds, known) for bounds in box.ranges)))


def random_box(rng):
    ranges = []
    for _ in range(2):
        first = affine.parse("{}*i + {}*j + {}".format(*(rng.randint(-3, 3) for _ in range(3))))
        ranges.append((first, first + rng.choice([0, 0, 2, 3]), affine.parse(rng.randint(1, 2))))
    return BoxAccess("t", tuple(ranges), True, tuple(ranges), "t")


def test_two_accesses_meet_exactly_where_counting_their_elements_says_so():
    rng, answers = random.Random(0), []
    for _ in range(150):
        headers = f"i 1 5 {rng.randint(1, 3)}, j {rng.choice('0i')} 4 {rng.randint(1, 2)}"
        dimensions, boxes = parallel(headers).dimensions, (random_box(rng), random_box(rng))
        differing = rng.choice(["i", "j", "ij"])
        points = [
            {"i": i, "j": j}
            for i in values(dimensions["i"], {})
            for j in values(dimensions["j"], {"i": i})
        ]
        touched = [[(point, elements(box, point)) for point in points] for box in boxes]
        answers.append(may_meet(*boxes, dimensions, list(differing)))
        assert answers[-1] == any(
            ours & theirs and any(one[name] != two[name] for name in differing)
            for (one, ours), (two, theirs) in itertools.product(*touched)
        ), (headers, boxes, differing)
    assert 30 < sum(answers) < 120
