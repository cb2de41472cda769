"""Batch inference on Ray Data, with one session an actor and one adapter a session.

    python examples/ray_batch.py MODEL.onnx INPUTS OUTPUTS

INPUTS is a Parquet file or folder with a column for each of the model's inputs; a row is one example. OUTPUTS is a
folder, which gets the same rows with a column for each output. It needs `pip install "ray[data]"`.

Alone, it uses this machine's adapters. With --address it uses a Ray cluster, whose machines must all see the three
paths. Ray finds only some makers' GPUs by itself, so start each machine with `ray start --num-gpus N`.
"""

import argparse
import os

import ray

import anygpu
from anygpu.providers.webgpu import list_adapters


class Predictor:
    def __init__(self, model):
        # Ray numbers a machine's GPUs from 0, and WebGPU ignores the CUDA_VISIBLE_DEVICES that it sets.
        (gpu,) = ray.get_gpu_ids()
        self.session = anygpu.InferenceSession(model, providers=[("WebGpuExecutionProvider", {"adapter": gpu})])

    def __call__(self, batch):
        outputs = self.session.run(None, {x.name: batch[x.name] for x in self.session.get_inputs()})
        return batch | {y.name: output for y, output in zip(self.session.get_outputs(), outputs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("--address", help="of a Ray cluster, or auto")
    parser.add_argument("--batch-size", type=int, default=32)
    arguments = parser.parse_args()

    if arguments.address:
        ray.init(arguments.address)
    else:
        gpus = [adapter for adapter in list_adapters() if adapter.kind != "software"]
        ray.init("local", num_gpus=len(gpus) or 1, include_dashboard=False)
    ray.data.read_parquet(arguments.inputs).map_batches(
        Predictor,
        fn_constructor_args=[arguments.model],
        batch_size=arguments.batch_size,
        num_gpus=1,
        compute=ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()["GPU"])),
    ).write_parquet(arguments.outputs)


if __name__ == "__main__":
    main()
