from hypothesis import given
from hypothesis import strategies as st

from tests.calls import ALL_TYPES, FLAG, FLOATS, Call
from tests.support import ints


@given(st.data())
def test_slice(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(1), call.draw(ALL_TYPES))
    axes = call.axes(x.ndim, 1)
    starts, ends = ([call.choice(*range(-8, 9), 2**62, -(2**62)) for _ in axes] for _ in range(2))
    steps = [call.choice(1, -1, 2, -3) for _ in axes]
    call.check("Slice", [x, ints(*starts), ints(*ends), ints(*axes), ints(*steps)], settings=[1, 2, 3, 4])


@given(st.data())
def test_tile_expand_transpose_and_flatten(provider, data):
    call = Call(data, provider)
    shape, dtype = call.shape(1), call.draw(ALL_TYPES)
    x = call.tensor(shape, dtype)
    match call.choice("Tile", "Expand", "Transpose", "Flatten"):
        case "Tile":
            call.check("Tile", [x, ints(*(call.choice(2, 1, 3, 0) for _ in shape))], settings=[1])
        case "Expand":
            call.check("Expand", [call.tensor(call.broadcastable(shape), dtype), ints(*shape)], settings=[1])
        case "Transpose":
            call.check("Transpose", [x], perm=call.draw(st.permutations(range(x.ndim))))
        case "Flatten":
            call.check("Flatten", [x], axis=call.axis(x.ndim))


@given(st.data())
def test_moving_blocks_between_depth_and_space(provider, data):
    call = Call(data, provider)
    (batch, depth, height, width), block, dtype = call.shape(4, 4), call.choice(2, 3, 1), call.draw(FLOATS)
    if call.draw(FLAG):
        call.check("SpaceToDepth", [call.tensor([batch, depth, height * block, width * block], dtype)], blocksize=block)
    else:
        x = call.tensor([batch, depth * block**2, height, width], dtype)
        call.check("DepthToSpace", [x], blocksize=block, mode=call.choice("DCR", "CRD"))
