"""The table of families, and other makers' plans on this adapter. `pytest --family m1` runs any test with them."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from anygpu.providers.webgpu.device_profile import DeviceProfile, MatrixShape
from anygpu.providers.webgpu.families import H100, UNKNOWN, Identity, ListedMatrix, family_of, profile_of
from anygpu.providers.webgpu.kernels import attention_tiles, matmul_tiles
from anygpu.providers.webgpu.target import Target
from anygpu.web.builds import BUILDS
from tests.families import PROFILES, posing_as
from tests.limits import profiled
from tests.support import WEBGPU, assert_close, labels_of, normal, open_session, single_node


@pytest.mark.parametrize(
    ("identity", "registers", "compute_units"),
    [
        (("nvidia", "", "discrete", "NVIDIA H100 80GB HBM3"), 255, 132),
        (("nvidia", "", "discrete", "NVIDIA H200"), 255, 132),
        (("nvidia", "", "", ""), 255, 132),
        (("nvidia", "lovelace", "", ""), 255, 28),
        (("nvidia", "", "discrete", "NVIDIA GeForce RTX 2060"), 255, 20),
        (("amd", "rdna-2", "discrete", "AMD Radeon RX 6800 (RADV NAVI21)"), 240, 32),
        (("amd", "", "integrated", "AMD Radeon Graphics (RADV PHOENIX)"), 240, 8),
        (("apple", "metal-3", "", ""), 128, 8),
        (("", "software", "integrated", "Apple M1 (G13G A0)"), 128, 8),
        (("intel", "gen-9", "integrated", "Intel(R) UHD Graphics 620"), 64, 6),
        (("intel", "", "discrete", "Intel(R) Arc(TM) B580 Graphics"), 128, 8),
        (("qualcomm", "", "integrated", "Turnip Adreno (TM) 740"), 128, 6),
        (("arm", "valhall", "", ""), UNKNOWN.unit.thread_registers, UNKNOWN.compute_units),
    ],
)
def test_an_adapter_finds_its_family(identity, registers, compute_units):
    family = family_of(Identity(*identity))
    assert (family.unit.thread_registers, family.compute_units) == (registers, compute_units)
    assert family.is_timed == (family is H100)


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("m1", MatrixShape(8, 8, 8, 32, "f32")),
        ("rdna", MatrixShape(16, 16, 16, 32)),
        ("xe2", MatrixShape(8, 16, 16, 16)),
        ("adreno", None),
    ],
)
def test_the_matrix_shape_of_each_family(family, shape):
    profile = PROFILES[family]
    assert profile.matrix_shape == shape
    assert DeviceProfile.decoded(json.loads(json.dumps(profile.encoded()))) == profile


@pytest.mark.parametrize(("sums", "sizes"), [("f16", (32, 32)), ("f32", (32, 64))], ids=["f16 sums", "unknown size"])
def test_matrix_units_that_could_be_wrong_stay_unused(sums, sizes):
    reported = DeviceProfile(features=frozenset({"shader-f16", "subgroups"}), subgroup_sizes=sizes)
    assert profile_of(Identity("amd"), reported, [ListedMatrix(16, 16, 16, "f16", sums, sizes)]).matrix_shape is None


LARGE_PRODUCT = matmul_tiles.Problem(1, 4096, 3072, 768)
LONG_ATTENTION = attention_tiles.Problem(6, 1500, 1500, 16, 16)


@pytest.mark.parametrize(
    ("device", "most_sums", "most_queries"),
    [
        (BUILDS["matrix"], 64, 4),
        (PROFILES["rdna"], 64, 4),
        (PROFILES["m1"], 32, 2),
        (PROFILES["adreno"], 32, 2),
        (BUILDS["large"], 32, 2),
        (PROFILES["xe"], 16, 1),
    ],
)
def test_tiles_follow_the_registers(device, most_sums, most_queries):
    (tile, _), *_ = matmul_tiles.ranked(LARGE_PRODUCT, device, on_units=None, may_split=True, unpacks=False)
    assert tile.thread_rows * tile.thread_columns == most_sums
    assert attention_tiles.ranked(LONG_ATTENTION, device)[0][0].thread_rows == most_queries


def product(dtype):
    return single_node("MatMul", [normal(70, 68, dtype=dtype), normal(68, 76, dtype=dtype)], constant=[1])


def attention(dtype):
    return single_node("Attention", [normal(1, 2, 70, 64, dtype=dtype, seed=n) for n in range(3)], opset=25)


def checked_label(model, feeds):
    session = open_session(model, WEBGPU)
    wide = {name: x.astype(np.float32) for name, x in feeds.items()}
    (expected,) = ReferenceEvaluator(model).run(None, wide if len(feeds) > 1 else feeds)
    assert_close(session.run(None, feeds), [expected.astype(feeds["x0"].dtype)])
    return labels_of(session)[0]


@pytest.mark.parametrize(
    ("family", "kernel", "dtype"),
    [
        ("m1", product, np.float32),
        ("m1", attention, np.float32),
        ("rdna", product, np.float16),
        ("xe", product, np.float32),
        ("xe", attention, np.float32),
        ("adreno", product, np.float32),
        pytest.param("m1", product, np.float16, marks=pytest.mark.slow),
        pytest.param("rdna", product, np.float32, marks=pytest.mark.slow),
        pytest.param("rdna", attention, np.float16, marks=pytest.mark.slow),
        pytest.param("rdna", attention, np.float32, marks=pytest.mark.slow),
        pytest.param("xe2", product, np.float16, marks=pytest.mark.slow),
        pytest.param("xe2", attention, np.float16, marks=pytest.mark.slow),
    ],
)
def test_the_tile_that_a_family_prefers_for_large_sizes(monkeypatch, family, kernel, dtype):
    with posing_as(family):
        model, feeds = kernel(dtype)
        target = open_session(model, WEBGPU).compiled_model.provider.target
        device = target.device
        if kernel is product:
            shape = target.matrix_units_for(np.dtype(dtype))
            on_units, operands = shape is not None, shape and shape.operands
            tiles = matmul_tiles.ranked(LARGE_PRODUCT, device, on_units=operands, may_split=False, unpacks=False)
        elif on_units := target.half_units_for(np.dtype(dtype)) is not None:
            tiles = attention_tiles.unit_tiles(LONG_ATTENTION, device)
        else:
            tiles = attention_tiles.ranked(LONG_ATTENTION, device)
        monkeypatch.setattr(Target, "choose", lambda self, name, candidates: (tiles[0][0], 1))
        label = checked_label(model, feeds)
    assert str(tiles[0][0]) in label
    assert ("units" in label) == on_units


@pytest.mark.slow
def test_a_demanded_subgroup_size_on_the_adapters_own_matrix_units(monkeypatch):
    model, feeds = product(np.float16)
    own = open_session(model, WEBGPU).compiled_model.provider.target.device
    if own.matrix_shape is None or "subgroup-size-control" not in own.features:
        pytest.skip("the adapter has no subgroup matrices, or takes no demand for a subgroup size")
    varying = replace(own, subgroup_sizes=(2, own.subgroup_sizes[1]))
    tile = [each for each in (*matmul_tiles.UNIT_TILES, *matmul_tiles.F32_UNIT_TILES) if each.fits(varying)][-1]
    monkeypatch.setattr(Target, "choose", lambda self, name, candidates: (tile, 1))
    with profiled(subgroup_sizes=varying.subgroup_sizes):
        assert "units" in checked_label(model, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("family", PROFILES)
def test_the_kernel_tests_pass(pytestconfig, family):
    binding = pytestconfig.getoption("binding")
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).parent / "kernels", "--family", family]
    subprocess.run(command + ["--binding", binding] * bool(binding), check=True, cwd=pytestconfig.rootpath)
