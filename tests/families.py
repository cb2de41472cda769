"""Running the plans of other makers' GPUs on the adapter at hand."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

from anygpu.providers.webgpu import options
from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits
from anygpu.providers.webgpu.families import Identity, ListedMatrix, profile_of
from anygpu.providers.webgpu.runtime.binding import Binding
from tests.emulated_matrices import emulated

_FEATURES = frozenset({"shader-f16", "subgroups", "subgroup-size-control"})


def _profile(identity, workgroup_bytes, subgroup_sizes, *matrices):
    limits = Limits(storage_buffers=16, workgroup_bytes=workgroup_bytes, invocations=1024)
    listed = [ListedMatrix(*matrix, subgroup_sizes) for matrix in matrices]
    return profile_of(identity, DeviceProfile(limits, _FEATURES, subgroup_sizes), listed)


# As Dawn reports them.
PROFILES = {
    "m1": _profile(
        Identity("apple", "metal-3", "integrated", "Apple M1"),
        32768,
        (32, 32),
        (8, 8, 8, "f16", "f16"),
        (8, 8, 8, "f32", "f32"),
    ),
    "rdna": _profile(
        Identity("amd", "rdna-3", "discrete", "AMD Radeon RX 7600"),
        65536,
        (32, 64),
        (16, 16, 16, "f16", "f16"),
        (16, 16, 16, "f16", "f32"),
    ),
    "xe": _profile(Identity("intel", "gen-12lp", "integrated", "Intel(R) Iris(R) Xe Graphics"), 49152, (8, 32)),
    "xe2": _profile(
        Identity("intel", "xe-2lpg", "integrated", "Intel(R) Arc(TM) 140V GPU"),
        49152,
        (16, 32),
        (8, 16, 16, "f16", "f32"),
    ),
    "adreno": _profile(Identity("qualcomm", "adreno-7xx", "integrated", "Adreno (TM) 740"), 32768, (64, 128)),
}


def _within(profile, own):
    """The family's profile, but for what the adapter lacks. Emulated shuffles take a little workgroup memory."""
    limits = replace(
        own.limits,
        workgroup_bytes=min(profile.limits.workgroup_bytes, own.limits.workgroup_bytes - 1024),
        invocations=min(profile.limits.invocations, own.limits.invocations),
    )
    shape = profile.matrix_shape
    if shape and shape.operands == "f16" and "shader-f16" not in own.features:
        shape = None
    return replace(
        profile, limits=limits, features=own.features, matrix_shape=shape, ends_long_loops=own.ends_long_loops
    )


@contextmanager
def posing_as(family):
    """For the sessions that are opened and run meanwhile."""
    profile, apply, start = PROFILES[family], options.Options.applied_to, Binding.start_pipeline

    def start_emulated(binding, device, source, layout):
        if "subgroup_matrix" in source:
            if {"chromium-experimental-subgroup-matrix", "subgroup-size-control"} <= set(device.features):
                device.create_shader_module(code=source)  # Tint checks all but whether the adapter has the shape
            source = emulated(source, profile)
        return start(binding, device, source, layout)

    with (
        mock.patch.object(options.Options, "applied_to", lambda self, own: apply(self, _within(profile, own))),
        mock.patch.object(Binding, "start_pipeline", start_emulated),
    ):
        yield
