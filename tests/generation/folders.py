"""Tiny seeded folders in both layouts, written without torch, and a plain loop on ONNX Runtime as their oracle."""

import json
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import anygpu
from anygpu.generation import Generator
from tests.builder_models import SPECIAL_TOKENS, TEMPLATE
from tests.support import CPU, WEBGPU, WEBGPU_OPTIONS, ints, normal, oracle_session

VOCABULARY, HIDDEN, HEADS, HEAD_SIZE, LAYERS, CONTEXT, END = 264, 32, 2, 16, 2, 96, 2
SOURCE_LENGTH = 6  # of what an encoder makes of a spectrogram
LONG_FROM = 20
# What sets each decoder apart. GenAI's layout has those with `grouped` attention, unless they are `in_optimum`.
KINDS = {
    "grouped": {"grouped"},
    "concat": set(),
    "no-positions": {"counts_itself"},
    "carried": {"grouped", "carried", "three_axes"},
    "embedded": {"grouped", "embedded"},
    "grouped-with-bias": {"grouped", "bias", "in_optimum"},
    "long-rotary": {"grouped", "long_rotary", "in_optimum"},
    "merged": {"merged"},
    "encoder-decoder": {"merged", "crossed"},
    "whisper": {"merged", "crossed", "hears"},
}
WHISPER_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]


def declare(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


class Graph:
    """`graph.Add(a, b)` adds a node, and gives its output's name. An array among the inputs becomes a constant."""

    def __init__(self, prefix=""):
        self.prefix, self.nodes, self.constants = prefix, [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=None, **attributes):
            outputs = outputs or [f"{self.prefix}{operator}{len(self.nodes)}"]
            self.nodes.append(helper.make_node(operator, list(map(self.named, inputs)), outputs, **attributes))
            return outputs[0]

        return add

    def named(self, value):
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"{self.prefix}c{len(self.constants)}"))
        return self.constants[-1].name

    def linear(self, x, seed, columns=HIDDEN):
        return self.MatMul(x, normal(HIDDEN, columns, seed=seed) / 4)

    def by_head(self, x):
        return self.Transpose(self.Reshape(x, ints(0, 0, HEADS, HEAD_SIZE)), perm=[0, 2, 1, 3])

    def attention(self, q, k, v, bias=None):
        scores = self.Mul(self.MatMul(self.by_head(q), self.Transpose(k, perm=[0, 1, 3, 2])), np.float32(0.25))
        weights = self.Softmax(self.Add(scores, bias) if bias else scores, axis=-1)
        return self.Reshape(self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3]), ints(0, 0, HIDDEN))

    def size(self, x, axis):
        return self.Gather(self.Shape(x), np.int64(axis))

    def proto(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.prefix or "main", inputs, outputs, self.constants)

    def save(self, path, inputs, outputs, **options):
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(helper.make_model(self.proto(inputs, outputs), opset_imports=opsets, ir_version=10), path, **options)


def _states(features):
    """The shape of each, by its name after `past_key_values.` or `present.`."""
    parts = ["decoder.", "encoder."] if "crossed" in features else [""]
    names = [f"{layer}.{part}{kind}" for layer in range(LAYERS) for part in parts for kind in ("key", "value")]
    states = {name: ["batch", HEADS, name, "head_size"] for name in names}
    return states | ({"0.conv": ["batch", 2, HIDDEN]} if "carried" in features else {})


def _decoder(g, features, context, *, has_past=True):
    """Gives the logits and then the presents."""
    own = "decoder." * ("crossed" in features)
    x = "inputs_embeds" if "embedded" in features else g.Gather(normal(VOCABULARY, HIDDEN), "input_ids")
    count, presents = g.size(x, 1), {}
    if "grouped" in features:
        total = g.size("attention_mask", 1)
        last = g.Cast(g.Sub(g.ReduceSum("attention_mask", ints(1), keepdims=0), np.int64(1)), to=TensorProto.INT32)
    else:
        before = g.size(f"past_key_values.0.{own}key", 2) if has_past else np.int64(0)
        new_places = g.Range(before, total := g.Add(before, count), np.int64(1))
        keep = g.LessOrEqual(g.Range(np.int64(0), total, np.int64(1)), g.Unsqueeze(new_places, ints(1)))
        if "crossed" not in features:
            keep = g.And(keep, g.Cast(g.Unsqueeze("attention_mask", ints(1, 2)), to=TensorProto.BOOL))
        # As in old exports, the arm for a past takes a single token for granted.
        mask = None if "crossed" in features and has_past else g.Where(keep, np.float32(0), np.float32(-1e30))
    positions = new_places if features & {"crossed", "counts_itself"} else "position_ids"
    positions = g.Gather(positions, np.int64(2)) if "three_axes" in features else positions
    if "long_rotary" in features:
        tables = [Graph(arm) for arm in ("long", "short")]
        made = [arm.Identity(normal(context, HIDDEN, seed=seed)) for seed, arm in enumerate(tables)]
        long, short = (arm.proto([], [declare(name, None)]) for arm, name in zip(tables, made))
        table = g.If(g.Greater(total, np.int64(LONG_FROM)), then_branch=long, else_branch=short)
    else:
        table = normal(context, HIDDEN, seed=1)
    x = g.Add(x, g.Gather(table, positions))
    if "carried" in features:
        line = g.Concat("past_key_values.0.conv", x, axis=1)
        presents["0.conv"] = g.Slice(line, ints(-2), ints(2**31), ints(1), outputs=["present.0.conv"])
        x = g.Add(x, g.Slice(line, ints(0), ints(-2), ints(1)))
    for layer in range(LAYERS):
        x = g.LayerNormalization(x, np.ones(HIDDEN, np.float32))
        q, *new = (g.linear(x, 10 * layer + seed) for seed in range(3))
        names = [f"{layer}.{own}{kind}" for kind in ("key", "value")]
        pasts, outputs = [f"past_key_values.{name}" for name in names], [f"{g.prefix}present.{name}" for name in names]
        if "grouped" in features:
            inputs = [q, *new, *pasts, last, g.Cast(total, to=TensorProto.INT32)]
            if "bias" in features:
                slope = g.Cast(g.Range(np.int64(0), total, np.int64(1)), to=TensorProto.FLOAT)
                shape = g.Concat(ints(1, 1), g.Unsqueeze(count, ints(0)), ints(1), axis=0)
                inputs += ["", "", "", g.Expand(g.Sin(slope), shape)]
            heads = {"num_heads": HEADS, "kv_num_heads": HEADS}
            y = g.GroupQueryAttention(*inputs, outputs=[f"y{layer}", *outputs], domain="com.microsoft", **heads)
        else:
            for past, rows, output in zip(pasts, map(g.by_head, new), outputs):
                g.Concat(*[past] * has_past, rows, axis=2, outputs=[output])
            y = g.attention(q, *outputs, mask)
        presents |= dict(zip(names, outputs))
        x = g.Add(x, g.linear(y, 10 * layer + 3))
        if "crossed" in features:
            names = [f"{layer}.encoder.{kind}" for kind in ("key", "value")]
            if has_past:  # Optimum's arm gives empty ones back
                crossed = [f"past_key_values.{name}" for name in names]
                presents |= {name: g.Identity(np.zeros((0, HEADS, 1, HEAD_SIZE), np.float32)) for name in names}
            else:
                crossed = [g.by_head(g.linear("encoder_hidden_states", 10 * layer + seed)) for seed in (4, 5)]
                presents |= dict(zip(names, crossed))
            x = g.Add(x, g.attention(g.linear(x, 10 * layer + 6), *crossed))
    logits = g.Add(g.linear(x, 99, VOCABULARY), normal(VOCABULARY) / 4, outputs=[f"{g.prefix}logits"])
    return [logits, *map(presents.get, _states(features))]


def _save_decoder(path, features, context):
    g, states = Graph(), _states(features)
    outputs = ["logits", *(f"present.{name}" for name in states)]
    if "embedded" in features:
        inputs = [declare("inputs_embeds", ["batch", "new", HIDDEN])]
    else:
        inputs = [declare("input_ids", ["batch", "new"], TensorProto.INT64)]
    if "crossed" in features:
        inputs += [declare("encoder_hidden_states", ["batch", "source", HIDDEN])]
    else:
        inputs += [declare("attention_mask", ["batch", "total"], TensorProto.INT64)]
    if not features & {"crossed", "counts_itself"}:
        inputs += [declare("position_ids", [3] * ("three_axes" in features) + ["batch", "new"], TensorProto.INT64)]
    inputs += [declare(f"past_key_values.{name}", shape) for name, shape in states.items()]
    if "merged" in features:
        inputs += [declare("use_cache_branch", [1], TensorProto.BOOL)]
        arms = {}
        for name, has_past in (("then_branch", True), ("else_branch", False)):
            made = _decoder(arm := Graph(name), features, context, has_past=has_past)
            arms[name] = arm.proto([], [declare(output, None) for output in made])
        g.If("use_cache_branch", outputs=outputs, **arms)
    else:
        _decoder(g, features, context)
    declared = [declare("logits", ["batch", "new", VOCABULARY]), *(declare(name, None) for name in outputs[1:])]
    g.save(path, inputs, declared, save_as_external_data="merged" not in features, location=f"{path.name}.data")


def _save_encoder(path, features):
    g = Graph()
    if "hears" in features:
        inputs = [declare("input_features", ["batch", "bins", "frames"])]
        parts = g.Reshape(g.Transpose("input_features", perm=[0, 2, 1]), ints(0, SOURCE_LENGTH, -1, 80))
        x = g.MatMul(g.ReduceMean(parts, ints(2), keepdims=0), normal(80, HIDDEN))
    else:
        inputs = [declare(name, ["batch", "source"], TensorProto.INT64) for name in ("input_ids", "attention_mask")]
        x = g.Gather(normal(VOCABULARY, HIDDEN, seed=5), "input_ids")
    g.Sin(x, outputs=["last_hidden_state"])
    g.save(path, inputs, [declare("last_hidden_state", ["batch", "source", HIDDEN])])


def _save_tokenizer(folder, features):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    special = [SPECIAL_TOKENS[0], *WHISPER_TOKENS] if "hears" in features else SPECIAL_TOKENS
    tokens = letters + special if "hears" in features else special + letters
    tokenizer = Tokenizer(models.BPE({token: place for place, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))
    template = {} if "crossed" in features else {"chat_template": TEMPLATE}
    write_json(folder / "tokenizer_config.json", {"eos_token": special[-1], **template})


def write_json(path, document):
    path.write_text(json.dumps(document, indent=2), encoding="utf-8")


def edit_json(path, change):
    change(document := json.loads(path.read_text(encoding="utf-8")))
    write_json(path, document)


def write_folder(folder, kind, context=CONTEXT):
    features, common = KINDS[kind], {"vocab_size": VOCABULARY, "eos_token_id": END}
    folder.mkdir(parents=True, exist_ok=True)
    if "grouped" in features and "in_optimum" not in features:
        decoder = {"filename": "model.onnx", "head_size": HEAD_SIZE, "num_key_value_heads": HEADS}
        decoder["inputs"] = {"past_key_names": "past_key_values.%d.key"}
        decoder["outputs"] = {"present_key_names": "present.%d.key"}
        model = common | {"context_length": context, "decoder": decoder}
        if "embedded" in features:
            model["embedding"] = {"filename": "embedding.onnx"}
            (g := Graph()).Gather(normal(VOCABULARY, HIDDEN), "input_ids", outputs=["inputs_embeds"])
            inputs = [declare("input_ids", ["batch", "new"], TensorProto.INT64), declare("image_features", ["n", 4])]
            g.save(folder / "embedding.onnx", inputs, [declare("inputs_embeds", None)])
        write_json(folder / "genai_config.json", {"model": model, "search": {"do_sample": False, "top_k": 50}})
        _save_decoder(folder / "model.onnx", features, context)
    else:
        config = common | {"max_position_embeddings": context, "hidden_size": HIDDEN, "num_attention_heads": HEADS}
        if "long_rotary" in features:
            config |= {"rope_scaling": {"long_factor": []}, "original_max_position_embeddings": LONG_FROM}
        if "crossed" in features:
            config |= {"is_encoder_decoder": True, "decoder_start_token_id": 1, "num_mel_bins": 80}
            _save_encoder(folder / "onnx/encoder_model.onnx", features)
        write_json(folder / "config.json", config)
        name = "decoder_model_merged" if "merged" in features else "model"
        _save_decoder(folder / f"onnx/{name}.onnx", features, context)
    _save_tokenizer(folder, features)
    return folder


def session_arguments(provider):
    """Nothing may fall back to the CPU, and each size runs its own plan."""
    options = anygpu.SessionOptions(use_deterministic_compute=True)
    if provider != CPU:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return {"providers": [(provider, WEBGPU_OPTIONS if provider == WEBGPU else {})], "sess_options": options}


def open_generator(folder, provider, **arguments):
    return Generator(folder, **session_arguments(provider), **arguments)


@cache
def _session(path):
    return oracle_session(str(path))


def oracle_logits(folder, tokens, source=None):
    """After all the tokens at once, from nothing. `source` is what an encoder takes."""
    (path,) = [*folder.rglob("model.onnx"), *folder.rglob("decoder_model_merged.onnx")]
    ids = ints(*tokens)[None]
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    feed |= {"inputs_embeds": normal(VOCABULARY, HIDDEN)[ids], "use_cache_branch": np.array([False])}
    if source is not None:
        encoder = _session(folder / "onnx/encoder_model.onnx")
        given = dict(zip((each.name for each in encoder.get_inputs()), (source, np.ones_like(source))))
        (feed["encoder_hidden_states"],) = encoder.run(None, given)
    for each in _session(path).get_inputs():
        if each.name.startswith("past"):
            shape = (1, 2, HIDDEN) if "conv" in each.name else (1, HEADS, 0, HEAD_SIZE)
            feed[each.name] = np.zeros(shape, np.float32)
        elif each.name == "position_ids" and len(each.shape) == 3:
            feed[each.name] = np.stack([feed[each.name]] * 3)
    return _session(path).run(["logits"], {each.name: feed[each.name] for each in _session(path).get_inputs()})[0][
        0, -1
    ]


def oracle_tokens(folder, prompt, count, change=lambda logits, tokens: logits, source=None):
    """Greedily, and past the end token."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(change(oracle_logits(folder, tokens, source), tokens).argmax()))
    return tokens[len(prompt) :]


def some_tokens(count, seed=0):
    return np.random.default_rng([seed, count]).integers(3, 259, count).tolist()
