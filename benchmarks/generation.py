"""Times `anygpu.generation` beside llama.cpp's Vulkan back end, on Llama-shaped models with seeded 4-bit weights.

It also times a new process to its first token, and gives the GPU memory. The models are written to the folder, 12 GB
in all, if they are not there yet.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice, product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks import llama
from benchmarks.runners import BINDINGS, gpu_bytes

PROMPTS = {"135M": (128,), "1B": (128, 8192), "8B": (128, 2048)}
TOKENS = 64
_CONTEXT = 8704
_REPEATS = 5
_WARM_UP_SECONDS = 0.5  # an idle card takes this long to reach its full clock
_FIRST_TOKEN = """
import sys, time
from anygpu.generation import Generator
generator = Generator(sys.argv[1], providers=[("WebGpuExecutionProvider", {"binding": sys.argv[2]})])
pieces = generator.stream("\\u4e00\\u4e01\\u4e02" * 16, raw=True, max_tokens=8, temperature=0, ignore_eos=True)
next(pieces)
print(time.time())
list(pieces)
"""


def write_folder(folder, config):
    """In ONNX Runtime GenAI's layout, with a tokenizer of as many merges as a real one has."""
    import onnx
    from tokenizers import Tokenizer, models

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "model.onnx.data").open("wb") as data:

        def external(array, name):
            tensor = onnx.helper.make_tensor(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [0], [])
            tensor.dims[:], tensor.data_location = array.shape, onnx.TensorProto.EXTERNAL
            for key, value in {"location": "model.onnx.data", "offset": data.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            array.tofile(data)
            return tensor

        onnx.save(llama.seeded(config | {"max_position_embeddings": _CONTEXT}, external), folder / "model.onnx")
    letters = [chr(0x4E00 + number) for number in range(math.isqrt(config["vocab_size"]))]
    merges = list(islice(product(letters, repeat=2), config["vocab_size"] - len(letters)))
    vocabulary = {token: number for number, token in enumerate([*letters, *map("".join, merges)])}
    Tokenizer(models.BPE(vocabulary, merges)).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}", encoding="utf-8")
    _, heads, _, depth = llama.cache_shape(config, 0)
    decoder = {"filename": "model.onnx", "num_key_value_heads": heads, "head_size": depth}
    decoder["inputs"] = {f"past_{kind}_names": f"past.%d.{kind}" for kind in ("key", "value")}
    decoder["outputs"] = {f"present_{kind}_names": f"present.%d.{kind}" for kind in ("key", "value")}
    model = {"type": "llama", "vocab_size": config["vocab_size"], "context_length": _CONTEXT, "decoder": decoder}
    (folder / "genai_config.json").write_text(json.dumps({"model": model | {"eos_token_id": 0}}), encoding="utf-8")


def write_gguf(path, config):
    """The same shapes in Q4_0, which is also blocks of 32 with a 16-bit scale."""
    import gguf

    hidden, width, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    _, groups, _, depth = llama.cache_shape(config, 0)
    writer = gguf.GGUFWriter(partial := path.with_suffix(".part"), "llama")
    writer.add_context_length(_CONTEXT)
    writer.add_embedding_length(hidden)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(width)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(depth)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    shapes = dict.fromkeys(("token_embd", "output"), (config["vocab_size"], hidden))
    in_layer = dict.fromkeys(("attn_q", "attn_output"), (hidden, hidden)) | {"ffn_down": (hidden, width)}
    in_layer |= dict.fromkeys(("attn_k", "attn_v"), (groups * depth, hidden))
    in_layer |= dict.fromkeys(("ffn_gate", "ffn_up"), (width, hidden))
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in in_layer.items()}
    random, by_shape = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        if shape not in by_shape:
            numbers, scales = llama.seeded_blocks(random, shape)
            by_shape[shape] = np.concatenate([scales[..., None].view(np.uint8), numbers], -1).reshape(shape[0], -1)
        writer.add_tensor(f"{name}.weight", by_shape[shape], raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name in ["output_norm", *(f"blk.{layer}.{part}_norm" for layer in range(layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}.weight", np.ones(hidden, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


def peer_times(program, path, lengths):
    """By a prompt's length, the milliseconds for it and for a token after it."""

    def rows(*arguments):
        command = [program, "-m", path, "-fa", 1, "-ngl", 99, "-r", _REPEATS, "-o", "json", *arguments]
        found = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
        assert all("Vulkan" in row["backends"] and row["gpu_info"] for row in found), "llama.cpp has found no GPU"
        return [statistics.median(row["samples_ns"]) / 1e6 for row in found]

    listed = ",".join(map(str, lengths))
    prompts, tokens = rows("-p", listed, "-n", 0), rows("-p", 0, "-n", TOKENS, "-d", listed)
    return {n: {"prompt": prompt, "token": token / TOKENS} for n, prompt, token in zip(lengths, prompts, tokens)}


_generators = []  # each has a process to itself, so that all compile side by side


def _reply(prompt, tokens):
    return _generators[0].generate(prompt, max_tokens=tokens, temperature=0, ignore_eos=True)


def open_generator(folder, binding, lengths):
    import anygpu
    from anygpu.generation import Generator

    options = anygpu.SessionOptions(use_deterministic_compute=True)  # no plan is still being compiled when timed
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = "WebGpuExecutionProvider", {"binding": binding}
    _generators.append(Generator(folder, providers=[provider], sess_options=options))
    peaks = []
    for length in lengths:
        _reply([length % 97] * length, 4)
        peaks.append(gpu_bytes(_generators[0]))
    _generators[0].reset()
    return peaks


def own_times(lengths):
    random, times = np.random.default_rng(1), {}
    for length in lengths:
        end = time.perf_counter() + _WARM_UP_SECONDS
        while time.perf_counter() < end:
            _reply(random.integers(1000, size=length), TOKENS + 1)
        # Each begins with another token, so the cache has nothing of it.
        prompts = [[1000 + repeat, *random.integers(1000, size=length - 1)] for repeat in range(_REPEATS)]
        replies = [_reply(prompt, TOKENS + 1) for prompt in prompts]
        assert not any(reply.reused_tokens for reply in replies)
        times[length] = {
            "prompt": 1000 * statistics.median(reply.first_token_seconds for reply in replies),
            "token": 1000 * statistics.median(reply.rest_seconds for reply in replies) / TOKENS,
        }
    return times


def first_token_seconds(folder, binding):
    """From the start of a process: with empty caches, and then the median with warm ones."""
    seconds = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for _ in range(4):
            command, start = [sys.executable, "-c", _FIRST_TOKEN, folder, binding], time.time()
            printed = subprocess.check_output(command, env=os.environ | {"ANYGPU_CACHE_DIR": cache})
            seconds.append(float(printed) - start)
    return {"cold": seconds[0], "warm": statistics.median(seconds[1:])}


def measure(arguments, workers):
    folder, results = arguments.folder, {}
    writing = [
        workers[name, arguments.bindings[0]].submit(write_folder, folder / name, llama.SHAPES[name])
        for name in arguments.only
        if not (folder / name / "genai_config.json").exists()
    ]
    for name in arguments.only if arguments.peer else ():
        if not (path := folder / f"{name}.gguf").exists():
            write_gguf(path, llama.SHAPES[name])
    for job in writing:
        job.result()
    jobs = {(n, b): worker.submit(open_generator, folder / n, b, PROMPTS[n]) for (n, b), worker in workers.items()}
    peaks = {key: job.result() for key, job in jobs.items()}
    for name in arguments.only:
        times = {b: workers[name, b].submit(own_times, PROMPTS[name]).result() for b in arguments.bindings}
        if arguments.peer:
            times["llama.cpp"] = peer_times(arguments.peer, folder / f"{name}.gguf", PROMPTS[name])
        size = sum(path.stat().st_size for path in (folder / name).glob("model.onnx*"))
        memory = {b: dict(zip(PROMPTS[name], peaks[name, b])) for b in arguments.bindings}
        results[name] = {"ms": times, "file_bytes": size, "gpu_bytes": memory}
        report(name, results[name])
    return results


def report(name, result):
    peer = result["ms"].get("llama.cpp")
    for (runner, times), length in product(result["ms"].items(), PROMPTS[name]):
        line = f"{name:5} {length:5} {runner:10} " + "prompt {prompt:6.1f} ms, token {token:5.3f} ms".format(
            **times[length]
        )
        if peer and runner != "llama.cpp":
            line += " | {:.2f}x, {:.2f}x".format(
                *(peer[length][key] / times[length][key] for key in ("prompt", "token"))
            )
        if runner != "llama.cpp":
            line += f" | memory {result['gpu_bytes'][runner][length] / result['file_bytes']:.2f} times the file"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", type=Path, help="the program llama-bench")
    parser.add_argument("--only", nargs="+", choices=PROMPTS, default=list(PROMPTS))
    parser.add_argument("--bindings", nargs="+", choices=BINDINGS, default=BINDINGS)
    parser.add_argument("--start", nargs="*", choices=PROMPTS, default=["1B"], help="whose start to time")
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        keys = product(arguments.only, arguments.bindings)
        workers = {key: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for key in keys}
        results = measure(arguments, workers)
    for name, binding in product(results.keys() & set(arguments.start), arguments.bindings):
        seconds = first_token_seconds(arguments.folder / name, binding)
        results[name].setdefault("first_token_seconds", {})[binding] = seconds
        print(f"{name} {binding}: " + "first token at {warm:.2f} s, and {cold:.2f} s with no cache".format(**seconds))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
