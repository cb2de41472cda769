"""How tensors lie in buffers, and the WGSL functions that read and write their elements."""

from __future__ import annotations

from dataclasses import dataclass

from anygpu.graph.dims import Dim
from anygpu.graph.dtypes import FLOAT16, DType
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.ranges import Array


@dataclass(eq=False)
class Storage:
    """A buffer of the plan. Elements lie as in NumPy, unless they are `widened` to a 32-bit word each.

    A thread must own each word that it writes, so a narrow type is widened where threads write single elements.
    """

    dtype: DType
    count: Dim
    tensor: Tensor | None = None
    widened: bool = False
    is_output: bool = False
    overwrites: int | None = None  # the slot of the input whose buffer this output is

    @property
    def itemsize(self) -> int:
        return 4 if self.widened else self.dtype.itemsize

    @property
    def bytes(self) -> Dim:
        return self.count * self.itemsize


@dataclass
class Binding:
    """A storage as one shader sees it. With `element` it is a plain array of that WGSL type, with no accessors."""

    array: Array
    storage: Storage
    writable: bool = False
    element: str | None = None
    singles: bool = False
    quads: bool = False
    reads_back: bool = False  # a writable one that has `get4` too
    packs_exactly: bool = False  # as in `DeviceProfile`

    @property
    def name(self) -> str:
        return self.array.name

    def declaration(self, number: int) -> str:
        words = self.storage.itemsize if self.quads else max(self.storage.itemsize // 4, 1)
        element = self.element or ("u32" if words == 1 else f"vec{words}<u32>")
        text = self.array.declaration(number, element, writable=self.writable)
        if self.singles:
            text += self._set_single() if self.writable else self._get_single()
        if self.quads:
            text += self._set_quad() if self.writable else self._get_quad()
        return text + (self._get_quad() if self.reads_back else "")

    @property
    def _type(self) -> str:
        return scalars.type_name(self.storage.dtype)

    def _get_single(self) -> str:
        array, size = self.array, self.storage.itemsize
        if size == 8:
            value = array["i"]
        else:
            in_vectors = self.quads and size > 1
            word = array["i / 4u"] + f"[i % 4u / {4 // size}u]" if in_vectors else array[f"i / {4 // size}u"]
            bits = word if size == 4 else f"{word} >> (i % {4 // size}u * {8 * size}u)"
            value = scalars.from_bits(bits, self.storage.dtype)
        return f"fn {self.name}_get(i: u32) -> {self._type} {{ return {value}; }}\n"

    def _get_quad(self) -> str:
        size, dtype = self.storage.itemsize, self.storage.dtype
        if dtype == FLOAT16 and size == 2:
            lanes = ["unpack2x16float(q.x)", "unpack2x16float(q.y)"]
        else:
            words = ["q" if size == 1 else f"q[{lane * size // 4}]" for lane in range(4)]
            shifted = [f"{word} >> {lane * size % 4 * 8}u" if size < 4 else word for lane, word in enumerate(words)]
            lanes = [scalars.from_bits(bits, dtype) for bits in shifted]
        body = f"let q = {self.array['i']}; return vec4({', '.join(lanes)});"
        return f"fn {self.name}_get4(i: u32) -> vec4<{self._type}> {{ {body} }}\n"

    def _set_single(self) -> str:
        bits = "v" if self.storage.itemsize == 8 else scalars.to_bits("v", self.storage.dtype)
        return f"fn {self.name}_set(i: u32, v: {self._type}) {{ {self.array.set('i', bits)}; }}\n"

    def _set_quad(self) -> str:
        size, dtype = self.storage.itemsize, self.storage.dtype
        if dtype == FLOAT16 and size == 2 and self.packs_exactly:
            words = ["pack2x16float(v.xy)", "pack2x16float(v.zw)"]
        elif dtype == FLOAT16 and size == 2:
            lanes = [scalars.rounded(f"v[{lane}]", dtype) for lane in range(4)]
            words = [f"pack_rounded({lanes[first]}, {lanes[first + 1]})" for first in (0, 2)]
        else:
            lanes = [f"({scalars.to_bits(f'v[{lane}]', dtype)} << {lane * size % 4 * 8}u)" for lane in range(4)]
            words = [" | ".join(lanes[first : first + 4 // size]) for first in range(0, 4, 4 // size)]
        packed = words[0] if size == 1 else f"vec{size}({', '.join(words)})"
        return f"fn {self.name}_set4(i: u32, v: vec4<{self._type}>) {{ {self.array.set('i', packed)}; }}\n"
