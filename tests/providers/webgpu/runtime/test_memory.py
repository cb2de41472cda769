"""Weights go to the device while a plan's shaders are written."""

import threading

import pytest

from anygpu.providers.webgpu.provider import WebGpuProvider
from anygpu.providers.webgpu.runtime import memory
from tests.support import WEBGPU, check, normal, single_node

PRODUCT = single_node("MatMul", [normal(3, 160), normal(160, 128)], constant=[1])


@pytest.mark.parametrize("failures", [0, 1])
def test_a_weight_is_packed_before_the_first_shader_is_done(monkeypatch, failures):
    packed, on_shader, has_begun, calls = memory._packed, WebGpuProvider._on_shader, threading.Event(), []

    def packing(weight):
        calls.append(weight.key)
        has_begun.set()
        if len(calls) <= failures:
            raise MemoryError
        return packed(weight)

    def waiting(*arguments):
        assert has_begun.wait(60)
        on_shader(*arguments)

    monkeypatch.setattr(memory, "_packed", packing)
    monkeypatch.setattr(WebGpuProvider, "_on_shader", waiting)
    check(WEBGPU, *PRODUCT)
    assert len(calls) == 1 + failures
