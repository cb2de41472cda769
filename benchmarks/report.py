"""Prints the table of docs/performance.md and draws its chart, from the JSON files of latency and ceiling."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from benchmarks.workloads import WORKLOADS

_TITLES = {
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "efficientnet_b0": "EfficientNet-B0",
    "minilm": "MiniLM-L6",
    "bert": "BERT-base",
    "vit": "ViT-B/16",
    "whisper_encoder": "Whisper-tiny encoder",
}
_INSTALLS = {"dawn": ("anygpu[dawn]", "#1f5fa8"), "wgpu": ("anygpu", "#8fb8e3")}


def title(name):
    workload = WORKLOADS[name]
    return f"{_TITLES[workload.architecture]}{' f16' * workload.half}, batch {workload.batch}"


def speedups(latency, binding):
    return [result["ms"][result["peer"]] / result["ms"][binding] for result in latency.values()]


def print_table(latency, ceiling):
    print("| Workload | ONNX Runtime WebGPU | `anygpu[dawn]` | `anygpu` | PyTorch CUDA | GPU memory, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, result in latency.items():
        theirs = result["ms"][result["peer"]]
        ours = [f"{result['ms'][binding]:.2f} ({theirs / result['ms'][binding]:.1f}x)" for binding in _INSTALLS]
        cells = [
            f"{theirs:.2f}",
            *ours,
            f"{min(ceiling[name].values()):.2f}",
            f"{result['gpu_bytes']['dawn'] / 1e6:.0f}",
        ]
        print(f"| {title(name)} | {' | '.join(cells)} |")
    means = [f"**{statistics.geometric_mean(speedups(latency, binding)):.1f}x**" for binding in _INSTALLS]
    print(f"| Geometric mean | | {' | '.join(means)} | | |")


def draw(latency, hardware, path):
    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplots()
    for shift, (binding, (label, color)) in zip((-0.2, 0.2), _INSTALLS.items()):
        places = [place + shift for place in range(len(latency))]
        axes.bar_label(
            axes.barh(places, speedups(latency, binding), 0.4, label=label, color=color), fmt=" %.1f", size=8
        )
    axes.axvline(1, color="black", linewidth=1, label="ONNX Runtime WebGPU")
    axes.set_yticks(range(len(latency)), map(title, latency))
    axes.set(xlabel=f"Times as fast as ONNX Runtime WebGPU, on an {hardware}", ylim=(len(latency) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("latency", "ceiling", "chart"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--hardware", required=True)
    arguments = parser.parse_args()
    latency, ceiling = (json.loads(path.read_bytes()) for path in (arguments.latency, arguments.ceiling))
    print_table(latency, ceiling)
    draw(latency, arguments.hardware, arguments.chart)


if __name__ == "__main__":
    main()
