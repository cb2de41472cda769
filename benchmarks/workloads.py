"""The workloads: well-known architectures with seeded weights, so nothing is downloaded.

`python -m benchmarks.workloads FOLDER` exports them. Each gives NAME.onnx, and NAME.npz with its input and PyTorch's
f32 result. For a quantised one it also holds the result of ONNX Runtime's CPU provider.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    architecture: str
    batch: int
    half: bool = False
    tokens: int = 128
    int8: str = ""  # how it is quantised: dynamic or static

    @property
    def name(self):
        return f"{self.architecture}{'-f16' * self.half}{'-int8' * bool(self.int8)}-b{self.batch}"


def _by_name(*workloads):
    return {workload.name: workload for workload in workloads}


MAIN = _by_name(
    Workload("resnet50", 1),
    Workload("resnet50", 32),
    Workload("mobilenet_v2", 1),
    Workload("efficientnet_b0", 1),
    Workload("minilm", 1),
    Workload("minilm", 32),
    Workload("bert", 1),
    Workload("bert", 32),
    Workload("vit", 1),
    Workload("whisper_encoder", 1),
    Workload("resnet50", 32, half=True),
    Workload("bert", 32, half=True),
)
# Other architectures and sizes, which show whether the speed carries over.
FURTHER = _by_name(
    Workload("convnext_tiny", 8),
    Workload("deeplabv3_resnet50", 1),
    Workload("densenet121", 1),
    Workload("mobilenet_v3_large", 16),
    Workload("regnet_y_800mf", 1),
    Workload("resnext50_32x4d", 8),
    Workload("shufflenet_v2_x1_0", 1),
    Workload("swin_t", 1),
    Workload("unet", 1),
    Workload("vgg16", 1),
    Workload("gpt2", 1, tokens=512),
    Workload("wav2vec2", 1),
)
# Diffusion, detection, depth and 8-bit models.
ADDED = _by_name(
    Workload("sd_unet", 2, half=True),
    Workload("sd_vae_decoder", 1, half=True),
    Workload("detector", 1),
    Workload("depth_anything", 1),
    Workload("bert", 1, int8="dynamic"),
    Workload("resnet50", 32, int8="static"),
)
SETS = {"main": MAIN, "added": ADDED, "further": FURTHER}
WORKLOADS = MAIN | ADDED | FURTHER


def add_selection(parser, more=()):
    parser.add_argument("--set", nargs="+", choices=SETS, default=["main"])
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS, *more], metavar="NAME", help="in place of a set")


def selected(arguments):
    return arguments.only or [name for chosen in arguments.set for name in SETS[chosen]]


def export(workload, folder, *, dynamic_length=False):
    """Gives the seconds that it took."""
    start = time.perf_counter()
    from benchmarks import exporting  # with PyTorch, which no timed process should have to import

    exporting.write(workload, folder / (workload.name + "-dynamic" * dynamic_length), dynamic_length)
    return time.perf_counter() - start


def load(folder, name):
    """A workload's model file, its feeds and its expected result."""
    feeds = dict(np.load(folder / f"{name}.npz"))
    feeds.pop("quantized", None)
    return folder / f"{name}.onnx", feeds, feeds.pop("expected")


def quantized_result(folder, name):
    return np.load(folder / f"{name}.npz")["quantized"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    add_selection(parser)
    parser.add_argument("--jobs", type=int, help="how many export at once (default: one for each core)")
    arguments = parser.parse_args()
    folder = arguments.folder
    names = sorted(selected(arguments), key=lambda name: (name not in ADDED, -WORKLOADS[name].batch))  # slowest first
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        jobs = {name: pool.submit(export, WORKLOADS[name], folder) for name in names}
        if "minilm-b1" in names:
            jobs["minilm-b1-dynamic"] = pool.submit(export, WORKLOADS["minilm-b1"], folder, dynamic_length=True)
        for name, job in jobs.items():
            print(
                f"{name:24}", f"failed: {job.exception()!r}" if job.exception() else f"{job.result():.0f} s", flush=True
            )
    sys.exit(any(job.exception() for job in jobs.values()))


if __name__ == "__main__":
    main()
