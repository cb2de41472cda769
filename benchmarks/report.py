"""Prints the tables of docs/performance.md and draws its chart, from a folder of the other benchmarks' JSON files.

It takes those of latency.json, further.json, startup.json and tuning.json that are there.
"""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from benchmarks.floors import RATES, floor_ms
from benchmarks.latency import fastest, speedups
from benchmarks.startup import PEER
from benchmarks.workloads import ADDED, MAIN, WORKLOADS

_TITLES = {
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_b0": "EfficientNet-B0",
    "minilm": "MiniLM-L6",
    "bert": "BERT-base",
    "vit": "ViT-B/16",
    "whisper_encoder": "Whisper-tiny encoder",
    "sd_unet": "Stable Diffusion U-Net",
    "sd_vae_decoder": "Stable Diffusion VAE decoder",
    "detector": "YOLO-style detector",
    "depth_anything": "Depth Anything S",
    "convnext_tiny": "ConvNeXt-T",
    "deeplabv3_resnet50": "DeepLabV3",
    "densenet121": "DenseNet-121",
    "mobilenet_v3_large": "MobileNetV3",
    "regnet_y_800mf": "RegNetY-800MF",
    "resnext50_32x4d": "ResNeXt-50",
    "shufflenet_v2_x1_0": "ShuffleNetV2",
    "swin_t": "Swin-T",
    "unet": "U-Net with group norms",
    "vgg16": "VGG-16",
    "gpt2": "GPT-2, 512 tokens",
    "wav2vec2": "Wav2Vec2, 5 seconds",
}
_INSTALLS = {"dawn": ("anygpu[dawn]", "#1f5fa8"), "wgpu": ("anygpu", "#8fb8e3")}
_RUNTIMES = ["ONNX Runtime WebGPU", *(f"`{label}`" for label, _ in _INSTALLS.values())]
_MEMORY = "anygpu's GPU memory, MB"
_PEERS = {"cuda": "ONNX Runtime CUDA", "cuda-graph": "with its CUDA graph", "webgpu": "ONNX Runtime WebGPU"}
_GROUPS = {"the twelve": MAIN, "the added": ADDED}
_MISSING = "none"
_MAIN_KERNELS, _LEAST_SHARE = 3, 0.05  # of a workload, and of its GPU time


def title(name):
    workload = WORKLOADS[name]
    precision = " f16" * workload.half + " int8" * bool(workload.int8)
    return f"{_TITLES[workload.architecture]}{precision}, batch {workload.batch}"


def in_order(run, names=WORKLOADS):
    return {name: run["workloads"][name] for name in names if name in run["workloads"]}


def adapter_of(run):
    return next(facts["adapter"] for own in run["workloads"].values() for facts in own["anygpu"].values() if facts)


def print_table(header, rows):
    for cells in [["Workload", *header], ["---", *["--:"] * len(header)], *rows]:
        print(f"| {' | '.join(cells)} |")
    print()


def timing_cells(result, peers):
    """Each peer's time has beside it how many times as fast `anygpu[dawn]` is."""
    ms = result["ms"]
    cells = [f"{ms[binding]:.2f}" if binding in ms else _MISSING for binding in _INSTALLS]
    for best in (fastest(result, peer) for peer in peers):
        ratio = f" ({ms[best] / ms['dawn']:.2f}x)" if best and "dawn" in ms else ""
        cells.append(f"{ms[best]:.2f}{ratio}" if best else _MISSING)
    memory = [facts["gpu_bytes"] for facts in result["anygpu"].values() if facts]
    return [*cells, f"{max(memory) / 1e6:.0f}" if memory else _MISSING]


def mean_cell(results, peer):
    if not (ratios := speedups(results, peer, "dawn")):
        return _MISSING
    note = f" over {len(ratios)}" * (len(ratios) < len(results))
    return f"**{statistics.geometric_mean(ratios.values()):.2f}x**{note}"


def print_latency(run, groups):
    peers, rows = [peer for peer in _PEERS if any(fastest(own, peer) for own in run["workloads"].values())], []
    for group, names in groups.items():
        if results := in_order(run, names):
            for name, own in results.items():
                rows.append([title(name) + " (wrong)" * (not own["right"]), *timing_cells(own, peers)])
            rows.append([f"Geometric mean of {group}", "", "", *(mean_cell(results, peer) for peer in peers), ""])
    print_table([*_RUNTIMES[1:], *map(_PEERS.get, peers), _MEMORY], rows)


def kind_of(kernel):
    name = kernel["label"].split()[0]
    return f"{name} ({kernel['unit']})" if name in ("matmul", "attention") else name


def print_floors(run, rates, *, every_kernel):
    """A kind of kernel stands for all its sizes."""
    rows = []
    for name, result in in_order(run).items():
        kinds, kernels = {}, result["kernels"].get("dawn", [])
        for kernel in kernels:
            whole = f"{kernel['count']} of {kernel['label']}, {kernel['bytes'] / 1e6:.1f} MB"
            kinds.setdefault(whole if every_kernel else kind_of(kernel), []).append(kernel)
        times = {kind: sum(kernel["ms"] for kernel in own) for kind, own in kinds.items()}
        total, slowest = sum(times.values()), sorted(times, key=times.get, reverse=True)
        main = [kind for kind in slowest[:_MAIN_KERNELS] if times[kind] > _LEAST_SHARE * total]
        for place, kind in enumerate(slowest if every_kernel else main):
            floor, ms = sum(floor_ms(kernel, rates) for kernel in kinds[kind]), times[kind]
            figures = [f"{ms:.2f}", f"{ms / total:.0%}", f"{floor:.2f}", f"{floor / ms:.0%}" if ms else _MISSING]
            rows.append([title(name) * (place == 0), kind, *figures])
    print_table(["Kernel", "ms", "Of the GPU's time", "Floor, ms", "Share of its floor"], rows)


def print_startup(startup):
    def cells(own, state):
        peer = own[PEER][state]
        return [f"{peer:.2f}", *(f"{own[b][state]:.2f} ({peer / own[b][state]:.1f}x)" for b in _INSTALLS)]

    rows = [[title(name), *cells(own, "warm"), *cells(own, "cold")] for name, own in startup.items()]
    print_table([f"{name}, {state}" for state in ("warm", "cold") for name in _RUNTIMES], rows)


def print_tuning(results):
    def cells(ms):
        return [f"{ms['default']:.2f}", *(f"{ms[k]:.2f} ({ms['default'] / ms[k]:.0%})" for k in ("wrong", "tuned"))]

    rows = [[title(name), *cells(result["ms"])] for name, result in results.items()]
    print_table(["The right profile", "A laptop's profile", "The same, tuned"], rows)


def draw(run, hardware, path):
    rcParams["svg.fonttype"] = "none"
    results = in_order(run)
    figure = Figure(figsize=(9, 1.5 + 0.33 * len(results)), layout="constrained")
    panels, places = figure.subplots(1, 2, sharey=True), {name: place for place, name in enumerate(results)}
    for axes, peer in zip(panels, ("cuda", "webgpu")):
        for shift, (binding, (label, color)) in zip((-0.2, 0.2), _INSTALLS.items()):
            ratios = speedups(results, peer, binding)
            rows, lengths = [places[name] + shift for name in ratios], [ratio - 1 for ratio in ratios.values()]
            bars = axes.barh(rows, lengths, 0.4, left=1, color=color, label=label)
            axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios.values()], padding=2, size=8)
        axes.use_sticky_edges = False
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="black", linewidth=1, label="the peer")
        axes.set(xlabel=f"Times as fast as {_PEERS[peer]}", ylim=(len(results) - 0.4, -0.6), xmargin=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(results)), map(title, results))
    handles, labels = panels[1].get_legend_handles_labels()
    figure.legend(handles, labels, title=f"On an NVIDIA {hardware}", loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("results", "chart"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--hardware", choices=RATES, help="whose rates give the floors (default: the run's GPU)")
    parser.add_argument("--every-kernel", action="store_true", help="each size of each kernel, not the main kinds")
    arguments = parser.parse_args()
    results = {path.stem: json.loads(path.read_bytes()) for path in arguments.results.glob("*.json")}
    if run := results.get("latency"):
        hardware = arguments.hardware or next((name for name in RATES if name in adapter_of(run)), None)
        if hardware is None:
            parser.error(f"the rates of {adapter_of(run)} are not in benchmarks/floors.py")
        print_latency(run, _GROUPS)
        print_floors(run, RATES[hardware], every_kernel=arguments.every_kernel)
        draw(run, hardware, arguments.chart)
    if "further" in results:
        print_latency(results["further"], {"these": WORKLOADS})
    if "startup" in results:
        print_startup(results["startup"])
    if "tuning" in results:
        print_tuning(results["tuning"])


if __name__ == "__main__":
    main()
