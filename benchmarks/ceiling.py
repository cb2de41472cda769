"""Times the workloads in PyTorch on CUDA, without TF32, NumPy in to NumPy out: the best of eager and a CUDA graph."""

import argparse
import json
import sys
from pathlib import Path

import torch

from benchmarks.latency import median_times
from benchmarks.workloads import MAIN, build, in_precision


def runners_for(model, inputs):
    on_device = {name: x.cuda() for name, x in inputs.items()}

    def upload(feeds):
        for name, array in feeds.items():
            on_device[name].copy_(torch.from_numpy(array))

    def eager(feeds):
        upload(feeds)
        return model(*on_device.values()).cpu().numpy()

    def replay(feeds):
        upload(feeds)
        graph.replay()
        return captured.cpu().numpy()

    for _ in range(3):
        model(*on_device.values())
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            captured = model(*on_device.values())
    except RuntimeError as error:
        print(f"no CUDA graph: {str(error)[:100]}", file=sys.stderr)
        return {"eager": eager}
    return {"eager": eager, "graph": replay}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write all figures here")
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    results = {}
    for name, workload in MAIN.items():
        model, inputs = in_precision(workload, *build(workload))
        feeds = {name: x.numpy() for name, x in inputs.items()}
        results[name] = times = median_times(runners_for(model.cuda(), inputs), feeds, 0.45)
        print(f"{name:20}", *(f"{mode} {ms:6.2f} ms" for mode, ms in times.items()), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
