import pytest

from anygpu.providers.cpu import attention, chains, convolution, products, rows, tables, threads


@pytest.fixture(params=["whole", "blocks", "threads"])
def division(request, monkeypatch):
    """Has small tensors go the ways of large ones."""
    if request.param == "whole":
        return
    monkeypatch.setattr(threads, "_CORES", 3 if request.param == "threads" else 1)
    sizes = {
        attention: {"_SCORES": 20, "_FEWEST_QUERIES": 2},
        chains: {"_BLOCK": 8, "_SHARED_BLOCK": 8, "_LEAST_SHARED": 8},
        convolution: {"_GATHERED": 8, "_FEWEST_ROWS": 4, "_CACHED": 16},
        products: {"_CACHED_CODES": 100},
        rows: {"_BLOCK": 8},
        tables: {"_LEAST_WALKS": 8},
    }
    for module, constants in sizes.items():
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr("anygpu.providers.cpu.memory._LEAST_POOLED", 1)
