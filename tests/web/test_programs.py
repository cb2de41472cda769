"""Every kind of step in a page: read-backs, branches, loops, sequences, random keys and caches."""

import json

import numpy as np
import onnx.parser
import pytest
from playwright.sync_api import Error

from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits
from anygpu.web.builds import BUILDS
from benchmarks import llama
from benchmarks.decoding import counts
from tests.experts import SWIGLU, float_mixture, mixture_model, quantized
from tests.searches import gpt, search_model
from tests.support import (
    CPU,
    assert_close,
    ints,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    relative_error,
    single_node,
)
from tests.web.site import pack, unpack

QUICK = ["--builds", "software"]
TINY_LLAMA = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 64,
    "vocab_size": 96,
    "max_position_embeddings": 64,
    "rope_theta": 1e4,
    "rms_norm_eps": 1e-5,
}


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')


TOP_K = parsed("g (float[n] x, int64[1] k) => (float[k] y, int64[k] i) { [top] y, i = TopK(x, k) }")
NONZERO = parsed("g (float[n] x) => (int64[1, m] i) { r = Relu(x) i = NonZero(r) }")
BRANCH = parsed("""g (float[n] x) => (float[m] y) {
    zero = Constant<value_float = 0.0>() s = ReduceSum<keepdims = 0>(x) c = Greater(s, zero)
    z = If(c) <then_branch = a () => (float[m] r) { r = Concat<axis = 0>(x, x) },
               else_branch = b () => (float[m] r) { r = Tanh(x) }>
    y = Neg(z) }""")
WHILE = parsed("""g (float[n] x, int64 most) => (float[n] y, float[t, n] rows) {
    yes = Constant<value = bool {1}>() limit = Constant<value_float = 1000.0>()
    y, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[n] v) => (bool go, float[n] w, float[n] row) {
        f = Cast<to = 1>(i) w = Add(v, f) row = Neg(w) top = ReduceMax<keepdims = 0>(w) go = Less(top, limit) }> }""")
GROWING = parsed("""g (float[2] x, int64 most) => (float[m] y) {
    y = Loop(most, , x) <body = b (int64 i, bool c, float[a] v) => (bool go, float[b] w) {
        go = Identity(c) u = Neg(v) w = Concat<axis = 0>(u, x) }> }""")
CAPTURING = parsed("""g (float[200] x, int64 most) => (float[200] y) {
    y = Loop(most, , x) <body = b (int64 i, bool c, float[200] v) => (bool go, float[200] w) {
        go = Identity(c) w = Add(v, x) }> }""")
APPENDING = parsed("""g (float[2] x, int64 most) => (seq(float[2]) all, float[m] y) {
    first = SequenceConstruct(x)
    last, all = Loop(most, , x, first) <body = b (int64 i, bool c, float[2] v, seq(float[2]) s)
        => (bool go, float[2] w, seq(float[2]) t) { go = Identity(c) w = Add(v, x) t = SequenceInsert(s, w) }>
    y = ConcatFromSequence<axis = 0>(all) }""")
SCAN = parsed("""g (float[t, 3] x) => (float[3] total, float[t, 3] sums) {
    start = Constant<value = float[3] {0, 0, 0}>()
    total, sums = Scan(start, x) <num_scan_inputs = 1, body = b (float[3] s, float[3] v) => (float[3] t, float[3] u) {
        t = Add(s, v) u = Tanh(t) }> }""")
EDITING = parsed("""g (float[2] x, int64 at) => (float[2] y, seq(float[2]) rest) {
    a = Neg(x) b = Exp(x) s = SequenceConstruct(x, a, b) y = SequenceAt(s, at) rest = SequenceErase(s, at) }""")
FLOAT_RANGE = parsed("g (float a, float b, float c) => (float[n] y) { y = Range(a, b, c) }")
SUPPRESSION = parsed("""g (float[1, n, 4] boxes, float[1, 2, n] scores) => (int64[m, 3] chosen) {
    most = Constant<value_int = 9>() overlap = Constant<value_float = 0.3>() least = Constant<value_float = 0.0>()
    chosen = NonMaxSuppression(boxes, scores, most, overlap, least) }""")
RESHAPE = parsed("g (float[6] x, int64[2] shape) => (float[a, b] y) { [late] y = Reshape(x, shape) }")
RESIZE = parsed("g (float[1, 1, 2, 2] x, float[4] scales) => (float[a, b, c, d] y) { [grow] y = Resize(x, , scales) }")


def trips(x, *counts):
    return [{"x": x, "most": np.array(count)} for count in counts]


def bounds(*numbers):
    return {name: np.array(number, np.float32) for name, number in zip("abc", numbers)}


CASES = {
    "fed k": (TOP_K, ["--dim=n=1:50"], [{"x": normal(n), "k": ints(k)} for n, k in ((9, 3), (50, 50), (1, 1), (4, 0))]),
    "nonzero": (NONZERO, ["--dim=n=0:99"], [{"x": x} for x in (normal(99), -np.ones(3, np.float32), normal(0))]),
    "branch": (BRANCH, ["--dim=n=1:9"], [{"x": sign * abs(normal(n))} for n, sign in ((3, 1), (9, -1), (1, 1))]),
    "while": (WHILE, ["--dim=n=1:4"], trips(normal(3), 1, 0, 9, 2**62)),
    "growing": (GROWING, [], trips(normal(2), 0, 1, 40)),
    "capturing": (CAPTURING, [], trips(normal(200), 0, 3)),
    "appending": (APPENDING, [], trips(normal(2), 0, 3, 24)),
    "scan": (SCAN, ["--dim=t=1:99"], [{"x": normal(t, 3)} for t in (1, 8, 70)]),
    "editing": (EDITING, [], [{"x": normal(2), "at": np.array(at)} for at in (0, 2, -2)]),
    "range": (FLOAT_RANGE, [], [bounds(0, 1, 0.25), bounds(3, 0, -0.7)]),
    "boxes": (SUPPRESSION, ["--dim=n=1:60"], [{"boxes": normal(1, n, 4), "scores": normal(1, 2, n)} for n in (60, 2)]),
}


@pytest.mark.parametrize("name", CASES)
def test_overlapping_runs_give_pythons_results(export, site, name):
    model, arguments, feeds = CASES[name]
    export(model, *arguments, *QUICK)
    assert_close(site.run(*feeds), [open_session(model, CPU).run(None, feed) for feed in feeds])


@pytest.mark.slow
def test_a_mixture_of_experts(export, site):
    model, feeds = mixture_model(quantized(float_mixture(40), 4, 32)[0], k=2, block_size=32, dynamic=True, **SWIGLU)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = "tokens"
    export(model, "--dim=tokens=1:40", *QUICK)
    runs = [{name: x[:tokens] for name, x in feeds.items()} for tokens in (1, 40)]
    assert_close(site.run(*runs), [oracle(model, each) for each in runs])


@pytest.mark.slow
def test_a_beam_search(export, site):
    settings = {"max_length": 9, "min_length": 6, "num_beams": 2, "num_return_sequences": 2}
    inputs = {"input_ids": np.int32([[7, 8, 9]]), "length_penalty": 1.0, "repetition_penalty": 1.2}
    model, feeds = search_model("BeamSearch", inputs | settings, decoder=gpt())
    pins = [f"--pin=given_{name}={value}" for name, value in settings.items()]
    export(model, "--shape=given_input_ids=1,1:4", *pins, *QUICK)
    assert_close(site.run({f"given_{name}": feeds[f"given_{name}"] for name in inputs})[0], oracle(model, feeds))


def test_a_value_that_the_model_rejects_is_an_error_and_the_next_run_is_right(export, site):
    export(TOP_K, "--dim=n=1:50", *QUICK)
    script = """
        const model = await load("model");
        const outcomes = await Promise.allSettled(argument.map((feeds) => model.run(unpack(feeds))));
        return outcomes.map(({ reason, value }) => (reason ? String(reason) : pack(value)));"""
    feeds = [{"x": normal(5), "k": ints(k)} for k in (6, -1, 2)]
    large, negative, good = site.evaluate(script, [*map(pack, feeds)])
    assert large.startswith("RangeError: TopK node 'top': the model rejects [6]")
    assert negative.startswith("RangeError: TopK node 'top': the model rejects [-1]")
    assert_close(unpack(good), oracle(TOP_K, feeds[2]))


def test_the_sample_adds_what_ranges_cannot_foresee(export, site, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", **(feeds := {"x": normal(1, 1, 2, 2), "scales": np.float32([1, 1, 2, 1.5])}))
    export(RESIZE, "--input", tmp_path / "x.npz", *QUICK)
    assert "unless you --pin" in capsys.readouterr().err
    assert_close(site.run(feeds)[0], oracle(RESIZE, feeds))
    with pytest.raises(Error, match=r"RangeError: Resize node 'grow'.*not exported for that"):
        site.run(feeds | {"scales": np.float32([1, 1, 2, 2])})


@pytest.mark.parametrize("value", ["-1,2", "[-1, 2]", "shape.npy"])
def test_a_pinned_input_is_a_constant(export, site, tmp_path, monkeypatch, value):
    monkeypatch.chdir(tmp_path)
    np.save("shape.npy", ints(-1, 2))
    folder = export(RESHAPE, f"--pin=shape={value}", *QUICK)
    assert '"read"' not in json.dumps(json.loads(next(folder.glob("program-*")).read_bytes())["programs"])
    assert_close(site.run({"x": normal(6)})[0], [normal(6).reshape(3, 2)])
    with pytest.raises(Error, match='TypeError: the input "shape" was pinned'):
        site.run({"x": normal(6), "shape": ints(2, 3)})


def test_random_keys(export, site):
    model = parsed("""g (float[50] x) => (float[50] seeded, float[50] fresh) {
        seeded = RandomUniformLike<seed = 1.5>(x) fresh = RandomUniformLike(x) }""")
    export(model, *QUICK)
    session, feeds = open_session(model, CPU), {"x": normal(50)}
    (first, fresh), (second, other) = site.run(feeds, feeds)
    assert_close([first, second], [session.run(None, feeds)[0] for _ in range(2)])
    assert not np.array_equal(first, second) and not np.array_equal(fresh, other)


def test_inputs_may_change_once_run_has_returned(export, site):
    export(BRANCH, "--dim=n=1:9", *QUICK)
    script = """
        const model = await load("model"), x = { data: Float32Array.of(1, 2), dims: [2] };
        const first = model.run({ x });
        x.data.fill(3);
        const second = model.run({ x });
        x.data.fill(-9);
        x.dims[0] = 1;
        return (await Promise.all([first, second])).map(({ y }) => Array.from(y.data));"""
    assert site.evaluate(script) == [[-1, -2, -1, -2], [-3] * 4]


def test_a_tensor_over_one_binding(export, site, monkeypatch):
    monkeypatch.setitem(BUILDS, "base", DeviceProfile(Limits(binding_bytes=4096)))
    model, _ = single_node("Softmax", [normal(1, 64)], dynamic={"x0": [0]})
    folder = export(model, "--shape=x0=1:40,64", "--builds=base")
    assert "_range2" in next(folder.glob("program-*")).read_text(encoding="utf-8")
    feeds = [{"x0": normal(rows, 64)} for rows in (40, 16, 17)]
    assert_close(site.run(*feeds), [oracle(model, feed) for feed in feeds])


def test_long_work_is_submitted_in_pieces(export, site, monkeypatch):
    monkeypatch.setitem(BUILDS, "base", DeviceProfile(flops=1e3, bandwidth=1e3, compute_units=2))
    model, feeds = single_node("Neg", [normal(1001)])
    export(model, "--builds=base")
    body = """
        const model = await load("model"), { queue } = model.device, { submit } = queue;
        let submitted = 0;
        queue.submit = (commands) => (submitted++, submit.call(queue, commands));
        await model.run({ x0: { data: new Float32Array(1001), dims: [1001] } });
        return submitted;"""
    assert site.evaluate(body) >= 4
    assert_close(site.run(feeds), [oracle(model, feeds)])


def test_related_sizes(export, site):
    model = parsed("""g (float[past] a, float[new] b, float[total] mask) => (float[total] y) {
        all = Concat<axis = 0>(a, b) y = Mul(all, mask) }""")
    export(model, "--dim=past=0:40", "--dim=new=1:8", "--dim=total=past+new", *QUICK)
    feeds = [{"a": normal(past), "b": normal(new), "mask": normal(past + new)} for past, new in ((0, 8), (40, 1))]
    assert_close(site.run(*feeds), [oracle(model, feed) for feed in feeds])
    with pytest.raises(Error, match=r'RangeError: the input "mask" .* must be past\+new, which is 41'):
        site.run(feeds[1] | {"mask": normal(1)})


DECODE = """
    const [names, capacity, steps] = argument, model = await load("model"), { device } = model, calls = {};
    const counted = (owner, name) => {
      const call = owner[name];
      owner[name] = function (...given) { calls[name]++; return call.apply(this, given); };
    };
    const watched = ["createBuffer", "createBindGroup", "copyBufferToBuffer"];
    for (const name of watched) counted(name in device ? device : GPUCommandEncoder.prototype, name);
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const empty = () => ({ data: device.createBuffer({ size: 64 * capacity, usage }), dims: [1, 1, capacity, 32] });
    const named = (role, values) => Object.fromEntries(names.map((name, n) => [`${role}.${name}`, values[n]]));
    let cache = names.map(empty);
    const into = named("present", cache.map(({ data }) => data)), logits = [];
    for (const step of steps) {
      for (const name of watched) calls[name] = 0;
      const feeds = { ...unpack(step), ...named("past", cache) };
      const outputs = await model.run(feeds, capacity ? { into } : { onDevice: Object.keys(into) });
      logits.push(pack({ logits: outputs.logits }));
      cache = names.map((name) => outputs[`present.${name}`]);
    }
    return [logits, calls];"""


@pytest.mark.parametrize("capacity", [32, 0])
def test_a_decoder_keeps_its_cache_on_the_device(export, site, capacity):
    """A fixed cache needs no new buffer for a token. Only the logits and the status are copied."""
    model, names, tokens = llama.seeded(TINY_LLAMA), llama.cache_names(TINY_LLAMA), np.arange(9, 30, dtype=np.int32)
    export(model, "--dim=batch=1", "--dim=new=1:16", f"--dim=past_length={capacity or '0:32'}", *QUICK)
    totals = [12, 13, 14, 15, 16]
    steps = [pack(counts(tokens, total - before, total)) for before, total in zip([0, *totals], totals)]
    logits, calls = site.evaluate(DECODE, [names, capacity, steps])
    past = {f"past.{name}": np.zeros(llama.cache_shape(TINY_LLAMA, 0), np.float16) for name in names}
    for total, actual in zip(totals, logits, strict=True):
        assert relative_error(unpack(actual)[0], oracle(model, counts(tokens, total, total) | past)[0]) < 1e-2
    assert calls["copyBufferToBuffer"] == 2
    assert calls["createBuffer"] == (0 if capacity else len(names))
    assert calls["createBindGroup"] == 0 or not capacity


def test_a_token_gets_the_matrix_vector_kernel(export):
    folder = export(
        llama.seeded(TINY_LLAMA), "--dim=batch=1", "--dim=new=1:64", "--dim=past_length=64", "--builds=base"
    )
    program = json.loads(next(folder.glob("program-*")).read_bytes())
    plans = [plan for segment in program["segments"] for part in segment["parts"] for plan in part["variants"]]
    by_length = {next(most for symbol, _, most in plan["tuned_for"] if symbol == 1): plan for plan in plans}
    assert by_length.keys() == {1, 8, 64}
    assert len(by_length[1]["dispatches"]) < len(by_length[64]["dispatches"])


@pytest.mark.parametrize("count", [11, 12])
def test_infinities_in_float16(export, site, count):
    model = parsed(f"""g (float[{count}] x, float16[{count}] h) => (float16[{count}] y, float[{count}] z) {{
        y = Cast<to = 10>(x) z = Cast<to = 1>(h) }}""")
    x = np.float32([np.inf, 3, -np.inf, 2, np.nan, 1, 7e4, -7e4, 65504, 1e-7, 0.1, np.inf][:count])
    with np.errstate(over="ignore"):
        h = x.astype(np.float16)
    export(model, *QUICK)
    np.testing.assert_array_equal(site.run({"x": x, "h": h})[0], [h, h])


FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Relu Round Sigmoid
    Sign Sin Sinh Softplus Sqrt Tan Tanh"""


def test_functions_at_the_edges_of_their_domains(export, site):
    """WGSL leaves its functions' results open there, and a browser's software adapter makes use of that."""
    names, x = FUNCTIONS.split(), np.float32([0, -0.0, 1, -1, 2, -2, 200, -200, np.inf, -np.inf, np.nan, 1e-30])
    nodes = [*(node(name, ["x"], [name]) for name in names), node("Pow", ["x", "column"], ["Pow"])]
    export(model := make_model(nodes, feeds := {"x": x, "column": x[:, None]}, [*names, "Pow"]), *QUICK)
    with np.errstate(all="ignore"):
        results = zip([*names, "Pow"], site.run(feeds)[0], open_session(model, CPU).run(None, feeds), strict=True)
        assert [(name, y) for name, y, right in results if not np.allclose(y, right, 1e-4, 1e-6, equal_nan=True)] == []
