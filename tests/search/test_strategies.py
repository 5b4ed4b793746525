"""Strategies, on a made-up space."""

import itertools

import pytest

from tuner.search.strategies import Knob, make_strategy


def cost(point):
    """`b` and `c` each lose alone and win together; `d` only comes up after `a`."""
    a, b, c = (point.choose(Knob(name, (0, 1))) for name in "abc")
    d = point.choose(Knob("d", (0, 1, 2))) if a else 0
    return (0.8 if a else 1) * (1, 0.9, 1.5)[d] * {(0, 0): 1, (1, 1): 0.5}.get((b, c), 1.1)


def search(name, seed, rounds):
    strategy, seen, best = make_strategy(name, seed), [], None
    for _ in range(rounds):
        batch = []
        for point in itertools.islice(strategy.propose(best, lambda knob: 1), 4 if seen else 1):
            point.cost = cost(point)
            batch.append(point)
        strategy.learn(batch)
        seen += batch
        best = min(seen, key=lambda point: point.cost)
    return [point.departures for point in seen], best.departures


@pytest.mark.parametrize("name", ["guided", "random", "exhaustive", "optuna"])
def test_each_strategy_finds_a_winner_whose_first_step_loses_and_follows_its_seed(name):
    seen, best = search(name, 1, 15)
    assert best == {"a": 1, "b": 1, "c": 1, "d": 1}
    assert search(name, 1, 15)[0] == seen


def test_exhaustive_visits_each_combination_once():
    seen, _ = search("exhaustive", 0, 15)
    assert len(seen) == len({str(answers) for answers in seen}) == 4 + 4 * 3


def test_random_depends_on_the_seed():
    assert search("random", 1, 3)[0] != search("random", 2, 3)[0]


def walk(strategy, batches=12):
    """The answers of each point, on a space of six whose best is (2, "b")."""
    knobs, best, seen = (Knob("x", (0, 1, 2)), Knob("y", ("a", "b"))), None, []
    for _ in range(batches):
        points = []
        for point in itertools.islice(strategy.propose(best, lambda _: 1), 2):
            x, y = map(point.choose, knobs)
            point.cost = 4 - x - (y == "b")
            points.append(point)
            seen.append((x, y))
        strategy.learn(points)
        best = min(filter(None, [best, *points]), key=lambda point: point.cost)
    return seen


def test_a_sampler_that_runs_out_ends_the_search(caplog):
    optuna = pytest.importorskip("optuna")
    seen = walk(make_strategy(optuna.samplers.BruteForceSampler(seed=0), 0))
    assert len(set(seen)) == 6 and len(seen) < 12
    assert not caplog.text


@pytest.mark.parametrize(
    "method", ["before_trial", "infer_relative_search_space", "sample_independent", "after_trial"]
)
def test_the_guided_search_takes_over_from_a_sampler_that_raises(method, caplog):
    optuna = pytest.importorskip("optuna")

    def broken(*arguments):
        raise ValueError("no such parameter")

    sampler = type("Broken", (optuna.samplers.RandomSampler,), {method: broken})(seed=0)
    assert (2, "b") in walk(make_strategy(sampler, 0))
    assert caplog.text.count("guided search takes over. ValueError: no such parameter") == 1
