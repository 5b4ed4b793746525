"""Choosing the order of a chain of products."""

import contextlib
import math
import string
from collections.abc import Sequence

import numpy as np

from tuner.errors import Illegal
from tuner.ir.paths import block_at
from tuner.ir.tree import Block, Loop, Scope
from tuner.stages.tree.plan import Plan, Site
from tuner.transforms.libraries.chains import ProductChain, chain_at
from tuner.transforms.libraries.regroup import Sums

#: With less work, the test of the factors and the second version cost more than they can save.
_WORTH_A_TEST = 100_000
#: A new order is tried if it divides the work by the first of these, and expected to gain by the
#: second: the test and the smaller sums wait for memory, as a large product does not.
_MAY_GAIN, _SHOULD_GAIN = 1.3, 2
#: NumPy tries all orders of so many factors in milliseconds.
_FEW_FACTORS = 6


def regroup_chains(plan: Plan) -> None:
    """Each block is searched from its end, so that the longest chain is found first."""
    names = plan.program.names.copy()  # For the estimates, which name counters and temporaries.
    for path, first, scope, sizes in plan.blocks():
        if scope.loops and scope.loops[-1].body is first and scope.loops[-1].nest[1:]:
            continue  # The nest is taken whole.
        block, own = block_at(plan.program, path), Scope(names, scope.loops)
        position = len(block) if sum(map(sizes.work, block)) > _WORTH_A_TEST else 0
        while (position := position - 1) >= 0:
            block = block_at(plan.program, path)
            if isinstance(loop := block.statements[position], Loop):
                site = Site((*path, position), loop, own, sizes, plan.repeats((*path, position)))
                with contextlib.suppress(Illegal):
                    position -= _regroup(plan, site, block, chain_at(block, position, own))


def _regroup(plan: Plan, site: Site, block: Block, chain: ProductChain) -> int:
    """Returns how many of the statements before the site have moved into its branch."""
    *path, position = site.path
    nests = [block.statements[at] for at in (*chain.earlier, position)]
    before = sum(map(site.sizes.work, nests))
    if before < _WORTH_A_TEST or len(chain.loops) > len(string.ascii_letters):
        return 0
    order = _cheapest_order(chain, site)
    (sums := Sums(chain, site.scope.names)).of(order)
    passes = (chain.loops_of(each) for each in (*chain.factors, chain.result, chain.result))
    # The sums are made twice, and the tests pass over the factors and the result.
    after = 2 * sum(map(site.sizes.work, sums.statements))
    after += 4 * sum(map(site.sizes.iterations, passes))
    first = min([*chain.earlier, position])
    step = "regroup", (*path, first), position - first + 1, order
    if before < _MAY_GAIN * after or not plan.trial(*step):
        return 0
    is_expected = before > _SHOULD_GAIN * after
    heaviest = max((each for each in nests if isinstance(each, Loop)), key=site.sizes.work)
    about = Site(site.path, heaviest, site.scope, site.sizes, site.repeats)
    if not plan.choose("order of products", [is_expected, not is_expected], about):
        return 0
    plan.attempt(*step)
    plan.expect_less(about, before - after)
    return len(chain.earlier)


def _cheapest_order(chain: ProductChain, site: Site) -> list[list[int]]:
    letters = dict(zip(chain.loops, string.ascii_letters, strict=False))

    def spelt(loops: Sequence[Loop]) -> str:
        return "".join(letters[loop] for loop in loops)

    own = [chain.loops_of(factor) for factor in chain.factors]
    shapes = ([max(2, math.ceil(site.sizes.count(loop))) for loop in loops] for loops in own)
    stand_ins = [np.broadcast_to(0.0, shape) for shape in shapes]
    # No temporary may be larger than a factor, the result, or one that there is already.
    sizes = (math.prod(map(site.sizes.count, loops)) for loops in (*own, chain.kept))
    largest = max(*sizes, *(site.size_of([name]) for name in chain.absorbed), 1)
    search = "optimal" if len(own) <= _FEW_FACTORS else "greedy"
    sum_of = f"{','.join(map(spelt, own))}->{spelt(chain.kept)}"
    (_, *order), _ = np.einsum_path(sum_of, *stand_ins, optimize=(search, int(largest)))
    return [list(group) for group in order]
