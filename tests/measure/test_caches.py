"""A timed program finds its arguments where the real one does, in memory and in the caches."""

import os
from dataclasses import replace

import numpy as np
import pytest
from programs import scale, scale_inputs

from tuner import dace_quirks, pages
from tuner.engine import inputs
from tuner.measure import machine, outputs, worker
from tuner.measure.builder import Builder, Job
from tuner.measure.runner import Runner
from tuner.measure.toolchain import Toolchain


@pytest.mark.parametrize("is_cold", [False, True])
def test_arguments_keep_their_place_in_a_page_and_may_be_evicted(tmp_path, monkeypatch, is_cold):
    sdfg, given = scale.to_sdfg(), scale_inputs()
    arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    offsets = dict(zip(arrays, (4088, 64), strict=True))
    for name, array in arrays.items():
        given[name] = np.ndarray(
            array.shape, array.dtype, pages.placed(array.nbytes, offsets[name])
        )
        given[name][...] = array
    dataset = inputs.check(sdfg, given).dataset(sdfg, tmp_path)
    dataset = replace(dataset, footprint=machine.last_cache_bytes() + is_cold)
    with dace_quirks.quiet():
        (kernel,) = Builder(Toolchain.detect(), tmp_path / "builds", tmp_path).build([Job(sdfg)])

    evicted, evict = [], worker._Loaded.evict
    monkeypatch.setattr(worker._Loaded, "evict", lambda *a: evicted.append(a[1:]) or evict(*a))
    with open(os.devnull, "wb") as progress:
        own = worker.Worker(progress.fileno())
        own.load(dataset, Runner(tmp_path).flushed_bytes(dataset), outputs.TOLERANCES, False)
        own.reference(kernel, 0)
        assert own.check(kernel, 0)[1] is None
    places = {name: array.address for name, array in own._arrays.items()}
    assert {name: address % 4096 for name, address in places.items()} == offsets
    assert evicted == [(places[name], arrays[name].nbytes) for name in places] * 2 * is_cold
