"""What the kernels on the matrix units share. A fragment is a matrix that a subgroup multiplies in one call."""

from __future__ import annotations

from typing import Any

from anygpu.providers.webgpu.device_profile import MatrixShape
from anygpu.providers.webgpu.target import Target


def fragment_parameters(target: Target, shape: MatrixShape | None = None) -> dict[str, Any]:
    """For `Kernel.launch`: the extensions, a product's sizes, and the types in `Result += Left * Right`."""
    shape = shape or target.device.matrix_shape
    assert shape is not None
    rows, columns, depth, subgroup, operands = shape
    is_bytes = operands == "i8"
    may_vary = target.device.subgroup_sizes != (subgroup, subgroup)
    return {
        "enable": [
            *["f16"] * (operands == "f16"),
            "subgroups",
            *["subgroup_size_control"] * may_vary,
            "chromium_experimental_subgroup_matrix",
        ],
        "FRAGMENT_ROWS": rows,
        "FRAGMENT_COLUMNS": columns,
        "FRAGMENT_DEPTH": depth // 4 if is_bytes else depth,  # bytes count in words
        "SUBGROUP": subgroup,
        "DEMANDED_SUBGROUP": subgroup if may_vary else None,
        "Left": f"subgroup_matrix_left<{operands}, {depth}, {rows}>",
        "Right": f"subgroup_matrix_right<{operands}, {columns}, {depth}>",
        "Result": f"subgroup_matrix_result<{'i32' if is_bytes else 'f32'}, {columns}, {rows}>",
    }
