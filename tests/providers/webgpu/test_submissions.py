"""No submission holds a slow GPU for long."""

import math
import re
import threading

import numpy as np
import pytest

import anygpu
from anygpu.api.preparation import signature_of
from anygpu.engine.ahead import compile_ahead
from anygpu.engine.compiled_model import CompiledModel, Settings
from anygpu.engine.definition import Definition
from anygpu.frontend.contents import Contents
from anygpu.frontend.wire import serialized
from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits
from anygpu.providers.webgpu.provider import WebGpuCompiler, WebGpuProvider
from anygpu.providers.webgpu.runtime import replay
from anygpu.providers.webgpu.submissions import submissions
from anygpu.providers.webgpu.target import Target
from benchmarks import llama, workloads
from benchmarks.decoding import MODELS
from tests.limits import limited, profiled
from tests.support import (
    WEBGPU,
    WEBGPU_OPTIONS,
    assert_close,
    check,
    ints,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    plans_of,
    single_node,
)

LIMITS = Limits(binding_bytes=1 << 30, buffer_bytes=1 << 30, workgroup_bytes=32768)
SLOW = DeviceProfile(LIMITS, compute_units=8, flops=3e11, bandwidth=2e10)
FAST = DeviceProfile(LIMITS, compute_units=132, flops=3.7e13, bandwidth=3e12)
CRAWLING = {"flops": 1e3, "bandwidth": 1e3, "compute_units": 1}  # so that small tensors are long work


def operations_by_submission(model, device, shapes=None):
    """Compiles only. The arithmetic is counted from the sizes in the products' labels, not by the estimate."""
    compiler, counted = WebGpuCompiler(Target(device)), []

    def compile_and_count(graph, symbols):
        plan = WebGpuCompiler.compile(compiler, graph, symbols)
        values, dispatches = plan.formulas.evaluate(symbols), plan.dispatches
        workgroups = [values[dispatch.workgroups_step] for dispatch in dispatches]
        capacities = [values[dispatch.capacity_step] for dispatch in dispatches]

        def operations(number, columns, rows):
            sizes = re.match(r"(matmul|attention) ([\dx]+)", dispatches[number].label)
            each = {"matmul": 2, "attention": 4 * 64}[sizes[1]] if sizes else 0
            share = columns / workgroups[number] if dispatches[number].splits else 1
            return each and each * share * math.prod(map(int, sizes[2].split("x")))

        batches = submissions(dispatches, workgroups, capacities, 65535)
        counted.extend(sum(operations(*piece) for piece in batch) for batch in batches)
        return plan

    compiler.compile = compile_and_count
    compiled = CompiledModel(Definition(Contents(model), None), [compiler], None, Settings())
    signature = signature_of(compiled.required, None, shapes)
    assert compile_ahead(compiled.machine, compiled.program(compiled.required), signature) == []
    return counted


def products(count, size):
    nodes = [node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"]) for n in range(count)]
    matrix = np.broadcast_to(np.float32(0), (size, size))
    return make_model(nodes, {"x0": matrix, "w": matrix}).SerializeToString()


@pytest.mark.parametrize(("count", "size"), [(40, 4096), (100, 1024), (1, 12288)])
def test_products_on_a_slow_gpu(count, size):
    counted = operations_by_submission(products(count, size), SLOW)
    assert sum(counted) == pytest.approx(count * 2 * size**3, rel=0.02)
    assert 0.05 < max(counted) / SLOW.flops <= 0.5


def test_a_fast_gpu_submits_by_count_alone():
    assert [round(each / 2 / 2048**3) for each in operations_by_submission(products(50, 2048), FAST)] == [12, 38]


@pytest.mark.parametrize("layers", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_a_long_prompt_through_the_layers_of_an_8b_model(layers):
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": layers, "vocab_size": 64}
    config = MODELS["1B"] | sizes

    def packed(_, shape):
        blocks = (shape[0], shape[1] // llama.BLOCK)
        return np.zeros((*blocks, llama.BLOCK // 2), np.uint8), np.ones(blocks, np.float16)

    model = serialized(llama.build(config, lambda _, shape: np.ones(shape), packed))
    shapes = {f"past.{name}": llama.cache_shape(config, 2048) for name in llama.cache_names(config)}
    counted = operations_by_submission(model, SLOW, shapes | {"input_ids": [1, 2048], "seqlens_k": [1]})
    assert sum(counted) > layers * 2 * 2048 * 218e6
    assert max(counted) / SLOW.flops <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", workloads.MAIN)
def test_the_benchmarks_workloads(name, tmp_path):
    pytest.importorskip("torchvision")
    workloads.export(workloads.MAIN[name], tmp_path)
    assert 0 < max(operations_by_submission(tmp_path / f"{name}.onnx", SLOW)) / SLOW.flops <= 0.5


@pytest.fixture
def submitted(monkeypatch):
    """The pieces of each submission that is encoded."""
    batches, encode = [], replay.encode_pass
    monkeypatch.setattr(replay, "encode_pass", lambda *given: (batches.append(given[2]), encode(*given)))
    return batches


@pytest.mark.parametrize(
    "case",
    [
        single_node("Neg", [normal(1001)]),
        single_node("MatMul", [normal(70, 40), normal(40, 130)], dynamic=True),
        single_node("Softmax", [normal(50, 300)]),
        single_node("Attention", [normal(2, 2, 40, 8, seed=seed) for seed in range(3)], opset=23, dynamic={"x1": [2]}),
    ],
    ids=["map", "matmul", "rows", "attention"],
)
def test_a_dispatch_in_pieces_gives_the_same_result(case, submitted):
    with limited(Limits(workgroups_per_dimension=64), **CRAWLING) as plans:
        check(WEBGPU, *case)
    assert any(dispatch.splits for dispatch in plans[0].dispatches)
    assert any(rows > 2 and len(batch) == 1 for batch in submitted for _, _, rows in batch)


def test_a_check_that_fails_in_an_early_piece_is_raised():
    model, feeds = single_node("Gather", [normal(5), ints(7, *[0] * 999)])
    with profiled(**CRAWLING), pytest.raises(anygpu.InvalidArgument, match="out of range"):
        open_session(model, WEBGPU).run(None, feeds)


def test_a_dispatch_in_pieces_is_reported_once():
    model, feeds = single_node("Neg", [normal(1001)])
    with profiled(**CRAWLING):
        assert len([step for step in open_session(model, WEBGPU).explain(feeds).steps if step.kind == "dispatch"]) == 1


def test_a_plan_for_small_sizes_does_not_stand_in_where_it_would_be_long(monkeypatch):
    model, feeds = single_node("MatMul", [normal(2, 64), normal(64, 64)], constant=[1], dynamic={"x0": [0]})
    with profiled(flops=1e7, bandwidth=1e7, compute_units=1):
        session = anygpu.InferenceSession(model, providers=[(WEBGPU, WEBGPU_OPTIONS)])
    session.run(None, feeds)
    threads, compile_plan = [], WebGpuProvider.compile_hurriedly
    monkeypatch.setattr(
        WebGpuProvider,
        "compile_hurriedly",
        lambda *given: (threads.append(threading.current_thread()), compile_plan(*given))[1],
    )
    assert_close(session.run(None, {"x0": normal(600, 64)}), oracle(model, {"x0": normal(600, 64)}))
    assert threads == [threading.current_thread()]
    assert [plan.dispatches[0].splits for plan in plans_of(session)] == [True, False]
