"""Batch inference on Ray Data, with one session an actor and one adapter a session.

    python examples/ray_batch.py MODEL.onnx INPUTS OUTPUTS

INPUTS is a Parquet file or folder with a column for each of the model's inputs; a row is one example. OUTPUTS is a
folder, which gets the same rows with a column for each output. It needs `pip install "ray[data]"`.

Alone, it uses this machine's adapters, on a Ray that stays on loopback, sends no usage statistics and asks no cloud's
metadata service. With --address it joins a Ray cluster, whose machines must all see the three paths, and which does in
these matters what it was started to do. Ray finds only some makers' GPUs by itself, so start each machine with
`ray start --num-gpus N`.
"""

import argparse
import os
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

import anygpu
from anygpu.providers.webgpu import list_adapters


class Predictor:
    def __init__(self, model):
        import ray

        # Ray numbers a machine's GPUs from 0, and WebGPU ignores the CUDA_VISIBLE_DEVICES that it sets.
        (gpu,) = ray.get_gpu_ids()
        self.session = anygpu.InferenceSession(model, providers=[("WebGpuExecutionProvider", {"adapter": gpu})])

    def __call__(self, batch):
        outputs = self.session.run(None, {x.name: batch[x.name] for x in self.session.get_inputs()})
        return batch | {y.name: output for y, output in zip(self.session.get_outputs(), outputs)}


@contextmanager
def local_ray():
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    import ray  # which reads the second as it is imported

    gpus = [adapter for adapter in list_adapters() if adapter.kind != "software"]
    variable, home = "USERPROFILE" if os.name == "nt" else "HOME", str(Path.home())
    # Even without statistics, Ray asks the metadata services of three clouds where it is, unless its home has this
    # file. So its own processes get a home that has it, and the workers get yours back.
    with tempfile.TemporaryDirectory() as other_home:
        Path(other_home, "ray_bootstrap_config.yaml").write_text("max_workers: 0")
        os.environ[variable] = other_home
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # else it is a file in a home, and they have two
        try:
            ray.init(
                "local",
                num_gpus=len(gpus) or 1,
                resources={"TPU": 0},  # it would ask about a TPU too
                include_dashboard=False,
                runtime_env={"env_vars": {variable: home}},
            )
            os.environ[variable] = home
            yield
        finally:
            ray.shutdown()


def cluster(address):
    import ray

    return ray.init(address)


def predict(arguments):
    import ray

    ray.data.read_parquet(arguments.inputs).map_batches(
        Predictor,
        fn_constructor_args=[arguments.model],
        batch_size=arguments.batch_size,
        num_gpus=1,
        compute=ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()["GPU"])),
    ).write_parquet(arguments.outputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("--address", help="of a Ray cluster, or auto")
    parser.add_argument("--batch-size", type=int, default=32)
    arguments = parser.parse_args()

    with local_ray() if arguments.address in (None, "", "local") else cluster(arguments.address):
        predict(arguments)


if __name__ == "__main__":
    main()
