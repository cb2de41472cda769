import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FILLED_SIZES, FLAG, Call
from tests.support import check, ints, normal, single_node


def _complex(x):
    return x[..., 0] + (1j * x[..., 1] if x.shape[-1] == 2 else 0)


def _parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


@given(st.data())
def test_dft(provider, data):
    """Against NumPy: ONNX Runtime's own transform is less accurate than these tests ask."""
    call = Call(data, provider)
    inverse, onesided = call.integers(2, 0, 1)
    x = call.tensor([*call.shape(1, 3, FILLED_SIZES), 1 + inverse if onesided else call.integer(1, 2)])
    axis, length = call.integer(0, x.ndim - 2), call.integer(1, 9)
    if onesided and inverse:
        expected = np.fft.irfft(_complex(x), length, axis)[..., None].astype(np.float32)
    else:
        transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
        expected = _parts(transform(_complex(x), length, axis))
    inputs = [x, np.int64(length), np.int64(axis)]
    call.check("DFT", inputs, settings=[1, 2], inverse=inverse, onesided=onesided, expected=[expected])


@pytest.mark.parametrize("length", [1024, 48000, 521, 2 * 523], ids=["power of two", "long", "prime", "prime factor"])
def test_long_transforms_split_into_short_ones(provider, length):
    x = normal(2, length, 1)
    check(provider, *single_node("DFT", [x]), [_parts(np.fft.fft(_complex(x).astype(np.float64)))])


@given(st.data())
def test_stft(provider, data):
    call = Call(data, provider)
    length, onesided = call.choice(8, 5, 1), call.draw(FLAG)
    x = call.tensor([call.integer(1, 2), length + call.integer(0, 20), 1])
    inputs = [x, np.int64(call.integer(1, 6)), call.choice(call.tensor([length]), None), np.int64(length)]
    call.check("STFT", inputs, settings=[1, 2, 3], onesided=onesided)


@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(provider, operator):
    check(provider, *single_node(operator, [np.int64(37)], periodic=0))


@pytest.mark.parametrize(("bands", "length", "rate"), [(80, 400, 16000), (13, 512, 22050)])
def test_mel_weights(provider, bands, length, rate):
    check(provider, *single_node("MelWeightMatrix", [*ints(bands, length, rate), *np.float32([20, 7600])]))
