"""A buffer that is larger than one binding is bound as several ranges.

Kernels need not know: in their finished source, each `name[i]` becomes a call that picks the range.
"""

from __future__ import annotations

import re

from anygpu.errors import EPFail
from anygpu.graph import dims
from anygpu.graph.dims import Dim

_ELEMENT_BYTES = {"vec2": 8, "vec4": 16}  # of 32-bit scalars, as all that we store are


class DoesNotFit(EPFail):
    """A dispatch needs more bindings than the device has."""


def range_count(size: Dim, binding_bytes: int) -> int:
    """How many bindings `size` bytes take. The plan is guarded to the sizes that take as many."""
    count = max(-(-dims.current(size) // binding_bytes), 1)
    fits = size <= count * binding_bytes and (count == 1 or size > (count - 1) * binding_bytes)
    assert fits
    return count


def in_ranges(source: str, name: str, count: int, binding_bytes: int) -> str:
    """The source with the array `name` as `count` arrays, which take the binding numbers from its own on."""
    declaration = re.search(rf"@group\(0\) @binding\((\d+)\) var<storage, (\w+)> {name}: array<(.+)>;\n", source)
    assert declaration is not None
    first, access, element = int(declaration[1]), declaration[2], declaration[3]
    length = binding_bytes // _ELEMENT_BYTES.get(element[:4], 4)
    places = [f"{name}_range{n}[i - {n * length}u]" for n in range(count)]

    def choose(statement: str) -> str:
        tests = [f"if i < {(n + 1) * length}u {{ {statement.format(place)} }} else " for n, place in enumerate(places)]
        return "".join(tests[:-1]) + f"{{ {statement.format(places[-1])} }}"

    lines = [
        f"@group(0) @binding({first + n}) var<storage, {access}> {name}_range{n}: array<{element}>;"
        for n in range(count)
    ]
    if element.startswith("atomic"):
        for function in sorted(set(re.findall(rf"(atomic\w+)\(&{name}\[", source))):
            lines.append(f"fn {name}_{function}(i: u32, v: {element[7:-1]}) {{ {choose(function + '(&{}, v);')} }}")
    else:
        lines.append(f"fn {name}_at(i: u32) -> {element} {{ var v: {element}; {choose('v = {};')} return v; }}")
        if access == "read_write":
            lines.append(f"fn {name}_put(i: u32, v: {element}) {{ {choose('{} = v;')} }}")
    return _as_calls(source.replace(declaration[0], "\n".join([*lines, ""])), name)


def _as_calls(source: str, name: str) -> str:
    # From the back, so that an index or a stored value that reads the same array is already done.
    for use in reversed(list(re.finditer(rf"(?:(atomic\w+)\(&|(?<![\w.])){name}\[", source))):
        close, depth = use.end() - 1, 1
        while depth:
            close += 1
            depth += {"[": 1, "]": -1}.get(source[close], 0)
        index, rest = source[use.end() : close], source[close + 1 :]
        if atomic := use[1]:
            source = f"{source[: use.start()]}{name}_{atomic}(u32({index}){rest}"
        elif store := re.match(r" = ([^;]+)", rest):
            source = f"{source[: use.start()]}{name}_put(u32({index}), {store[1]}){rest[store.end() :]}"
        else:
            source = f"{source[: use.start()]}{name}_at(u32({index})){rest}"
    return source
