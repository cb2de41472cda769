import numpy as np

from anygpu.graph.primitives.random import RandomBits
from anygpu.graph.tensor import constant


def test_the_known_answer_of_threefry():
    assert constant(np.uint32([0, 0])).then(RandomBits(1)).item == 0x6B200159
