"""Exports the diffusion models in seconds, where PyTorch's exporters take a minute or must run them in f16.

The model runs on the meta device, which has shapes but no data. Each call that it makes adds the nodes that PyTorch's
exporter gives for it, and each weight goes straight to a file beside the model.
"""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.overrides import TorchFunctionMode

_PLAIN = {"add": "Add", "mul": "Mul", "matmul": "MatMul", "exp": "Exp", "cos": "Cos", "sin": "Sin", "gelu": "Gelu"}
_DTYPES = {torch.float16: np.dtype(np.float16), torch.float32: np.dtype(np.float32)}
_LEAST_EXTERNAL_BYTES = 1024
_IR_VERSION = 10


def _type_of(tensor):
    return helper.np_dtype_to_tensor_dtype(_DTYPES[tensor.dtype])


class _Tracer(TorchFunctionMode):
    def __init__(self, graph, tensors):
        super().__init__()
        self.graph, self.names = graph, {tensor: name for name, tensor in tensors.items()}

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        parts = result if isinstance(result, tuple) else (result,)
        if isinstance(parts[0], torch.Tensor) and parts[0] not in self.names:
            names = self._spell(function.__name__.strip("_"), parts, *arguments, **(keywords or {}))
            self.names.update(zip(parts, [names] if isinstance(names, str) else names, strict=True))
        return result

    def _constant(self, array):
        self.graph.initializer.append(numpy_helper.from_array(array, f"constant{len(self.graph.initializer)}"))
        return self.graph.initializer[-1].name

    def _node(self, operator, *inputs, outputs=1, **attributes):
        name = f"{operator}{len(self.graph.node)}"
        sources = [self._constant(x) if isinstance(x, np.ndarray) else self.names.get(x, x) for x in inputs]
        results = [f"{name}_{number}" for number in range(outputs)]
        self.graph.node.append(helper.make_node(operator, sources, results, name, **attributes))
        return results[0] if outputs == 1 else results

    def _spell(self, function, results, x, *others, **named):
        node, y = self._node, results[0]
        dtype = _DTYPES[y.dtype]

        def reshaped(value, *shape):
            return node("Reshape", value, np.array(shape, np.int64))

        match function:
            case _ if function in _PLAIN:
                return node(_PLAIN[function], x, *(np.array(n, dtype) if isinstance(n, float) else n for n in others))
            case "float" | "to":
                return node("Cast", x, to=_type_of(y))
            case "reshape" | "unsqueeze":
                return reshaped(x, *y.shape)
            case "permute":
                return node("Transpose", x, perm=others)
            case "transpose":
                swapped = dict(zip(others, reversed(others)))
                return node("Transpose", x, perm=[swapped.get(axis, axis) for axis in range(x.ndim)])
            case "cat":
                return node("Concat", *x, axis=others[0])
            case "chunk":
                return node("Split", x, outputs=len(results), num_outputs=len(results), axis=others[1])
            case "softmax":
                return node("Softmax", x, axis=others[0])
            case "silu":
                return node("Mul", x, node("Sigmoid", x))
            case "conv2d":
                weight, bias, strides, pads, dilations, groups = others
                return node("Conv", x, weight, bias, strides=strides, pads=2 * pads, dilations=dilations, group=groups)
            case "interpolate":
                scales = np.divide(y.shape, x.shape).astype(np.float32)
                return node("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
            case "layer_norm":
                return node("LayerNormalization", x, named["weight"], named["bias"], epsilon=named["eps"])
            case "group_norm":
                (groups,) = others
                neutral = np.ones(groups, dtype), np.zeros(groups, dtype)
                normal = node("InstanceNormalization", reshaped(x, len(x), groups, -1), *neutral, epsilon=named["eps"])
                weight, bias = (reshaped(named[name], -1, 1, 1) for name in ("weight", "bias"))
                return node("Add", node("Mul", reshaped(normal, *y.shape), weight), bias)
        raise NotImplementedError(f"no nodes are known for {function}")


def _write_weights(model, graph, path):
    with path.open("wb") as data:
        for name, weight in model.state_dict().items():
            array = weight.cpu().numpy()
            if array.nbytes < _LEAST_EXTERNAL_BYTES or not weight.is_floating_point():
                graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            tensor = graph.initializer.add(name=name, dims=array.shape, data_type=_type_of(weight))
            tensor.data_location = tensor.EXTERNAL
            for key, value in {"location": path.name, "offset": data.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(array)


@torch.no_grad()
def export(model, inputs, path, opset):
    """This leaves the model without its data."""
    graph = onnx.GraphProto(name=path.stem)
    _write_weights(model, graph, path.with_suffix(".data"))
    inputs = {name: x.to("meta") for name, x in inputs.items()}
    tracer = _Tracer(graph, inputs | model.to("meta").state_dict(keep_vars=True))
    with tracer:
        result = model(*inputs.values())
    for declared, tensors in ((graph.input, inputs.values()), (graph.output, [result])):
        declared.extend(helper.make_tensor_value_info(tracer.names[x], _type_of(x), x.shape) for x in tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=_IR_VERSION), path)
