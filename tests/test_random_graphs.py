"""Random graphs at several shapes in one session: for faults of fusion, layout, guards and buffer reuse.

The long run is `pytest tests/test_random_graphs.py -m slow`.
"""

import numpy as np
import onnx
import pytest

from tests.random_graphs import LARGE, RUNS, SMALL, RandomGraph
from tests.support import CPU, WEBGPU, open_session


def check_graph(seed, provider, scale=SMALL, *, segments=False):
    graph = RandomGraph(seed, scale, segments=segments)
    print(onnx.printer.to_text(graph.model))
    session = open_session(graph.model, provider, preferredLayout="NCHW" if seed % 5 == 0 else "NHWC")
    for run in [*range(RUNS), 0]:
        feeds = graph.feeds(run)
        print({name: array.shape for name, array in feeds.items()})
        for actual, value in zip(session.run(None, feeds), graph.outputs, strict=True):
            expected = value.arrays[run]
            assert (value.name, actual.dtype, actual.shape) == (value.name, expected.dtype, expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * value.error_scale, err_msg=value.name)


def seeds(quick, long):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(long)]


@pytest.mark.parametrize("seed", seeds(40, 1000))
def test_on_the_cpu(seed):
    check_graph(seed, CPU)


@pytest.mark.parametrize("seed", seeds(12, 1000))
def test_on_webgpu(seed):
    check_graph(seed, WEBGPU)


@pytest.mark.parametrize("seed", seeds(5, 200))
def test_graphs_of_several_segments(provider, seed):
    check_graph(seed, provider, segments=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_large_tensors_on_webgpu(seed):
    check_graph(seed, WEBGPU, LARGE)


@pytest.mark.parametrize("seed", [100, 118, 133])
def test_graphs_that_once_failed(seed):
    check_graph(seed, WEBGPU)
