"""IOBinding: inputs and outputs that stay named, and in their place, from one run to the next."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from anygpu.api.arguments import element_dtype, instance, is_on_device, size, sizes, text, wrong
from anygpu.api.feeds import checked_feed, is_exactly
from anygpu.api.values import OrtValue, check_holds, data_for, fill, tensor_in
from anygpu.engine.compiled_model import CompiledModel
from anygpu.engine.program import Program
from anygpu.errors import InvalidArgument, require
from anygpu.frontend.model import ValueType
from anygpu.graph.dtypes import Array
from anygpu.providers.base import DeviceArray, TensorData

if TYPE_CHECKING:
    from anygpu.api.options import RunOptions
    from anygpu.api.session import InferenceSession


class _Output(NamedTuple):
    on_device: bool
    target: OrtValue | None = None  # without one, each run makes a new value


_NEW_VALUE = {False: _Output(False), True: _Output(True)}


class _Prepared(NamedTuple):
    """Kept between runs, until what it follows from is bound anew."""

    model: weakref.ref[CompiledModel]  # weak, so that closing the session frees it
    program: weakref.ref[Program]
    keep: list[bool]
    updated: set[OrtValue]  # the values on the device that runs fill


class IOBinding:
    """Inputs and outputs that stay bound from one run to the next.

    A run reads all its inputs first, and then updates all its outputs, or none.

    `bindings` is for the session, and may change in any release.
    """

    def __init__(self, session: InferenceSession) -> None:
        if not hasattr(session, "run_with_iobinding"):
            raise wrong("session", "an InferenceSession", session)
        self.bindings = Bindings(session)
        self._interface = session.compiled_model.interface

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Bind an array, which each run reads anew."""
        if isinstance(arr_on_cpu, OrtValue):
            return self.bind_ortvalue_input(name, arr_on_cpu)
        data = self._checked(name, arr_on_cpu)
        # Where the check has converted an array, each run does so again, and sees the caller's changes.
        return self.bindings.set_input(name, OrtValue(arr_on_cpu if isinstance(arr_on_cpu, np.ndarray) else data))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Bind a value, which each run reads anew."""
        declared = self._declared(name)
        if not (isinstance(ortvalue, OrtValue) and ortvalue.on_device and is_exactly(ortvalue.contents, declared)):
            self._checked(name, tensor_in(instance("ortvalue", ortvalue, OrtValue, "an OrtValue")))
        self.bindings.set_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Host memory at an address, which the caller keeps alive."""
        self.bind_cpu_input(name, _array_at(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Have each run make a new value on the device, or with `buffer_ptr` write to that host memory."""
        if buffer_ptr is None:
            self.bindings.set_output(name, _NEW_VALUE[is_on_device(device_type, device_id)])
        elif element_type is None or shape is None:
            raise InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            array = _array_at(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue(array))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Have each run fill this value, which must have the output's shape and type."""
        self.bindings.set_output(
            name, _Output(instance("ortvalue", ortvalue, OrtValue, "an OrtValue").on_device, ortvalue)
        )

    def get_outputs(self) -> list[OrtValue]:
        """The last run's, in the order in which they were bound."""
        if self.bindings.results is None:
            raise InvalidArgument("the binding has no outputs yet: run_with_iobinding has not run to its end")
        return list(self.bindings.results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """The last run's outputs, as arrays that belong to the caller."""
        return [value.numpy() if value.on_device else value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forget the inputs."""
        self.bindings.clear_inputs()

    def clear_binding_outputs(self) -> None:
        """Forget the outputs, and the last run's values."""
        self.bindings.clear_outputs()

    def synchronize_inputs(self) -> None:
        """No effect: the device does its work in the order in which it was asked."""

    def synchronize_outputs(self) -> None:
        """Raise now what reading the last run's outputs would, such as for an index that was out of range."""
        for value in self.bindings.results or ():
            if isinstance(value.contents, DeviceArray):
                value.contents.check()

    def __getstate__(self) -> dict[str, Any]:
        bound = self.bindings
        return {
            "_session": bound.session,
            "_inputs": bound.inputs,
            "_outputs": bound.outputs,
            "_results": bound.results,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        IOBinding.__init__(self, state["_session"])
        bound = self.bindings
        bound.inputs, bound.outputs, bound.results = dict(state["_inputs"]), dict(state["_outputs"]), state["_results"]

    def _declared(self, name: str) -> ValueType:
        try:
            return self._interface.inputs[name]
        except (KeyError, TypeError):
            known = list(self._interface.required)
            raise InvalidArgument(f"the model has no input {text('name', name)!r}; its inputs are {known}") from None

    def _checked(self, name: str, value: Any) -> TensorData:
        declared = self._declared(name)
        data: TensorData = checked_feed(name, value, declared)
        if data is None or isinstance(data, list):
            raise InvalidArgument(f"only tensors can be bound, and {name!r} is a {declared.text}: use run")
        return data


class Bindings:
    """What an IOBinding has bound, and how a run reads and updates it."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._output_names = session.compiled_model.output_names
        self.inputs: dict[str, OrtValue] = {}
        self.outputs: dict[str, _Output] = {}
        self.results: list[OrtValue] | None = None
        self._prepared: _Prepared | None = None

    def set_input(self, name: str, value: OrtValue) -> None:
        before, prepared = self.inputs.get(name), self._prepared
        if prepared and before is not value and (not before or before in prepared.updated or value in prepared.updated):
            self._prepared = None
        self.inputs[name] = value

    def set_output(self, name: str, output: _Output) -> None:
        if not isinstance(name, str) or name not in self._output_names:
            known = list(self._output_names)
            raise InvalidArgument(f"the model has no output {text('name', name)!r}; it has {known}")
        if self.outputs.get(name) != output:
            self._prepared, self.outputs[name] = None, output

    def clear_inputs(self) -> None:
        self._prepared, self.inputs = None, {}

    def clear_outputs(self) -> None:
        self._prepared, self.outputs, self.results = None, {}, None

    def run(self, execute: Callable[..., list[Any]], options: RunOptions | None) -> None:
        self.results = None  # which also lets the new results have their memory
        require(self.outputs, "no output is bound")
        model, prepared = self.session.compiled_model, self._prepared
        if prepared is None or prepared.model() is not model or (program := prepared.program()) is None:
            program, prepared = self._prepare(model)
        provider, declared = model.provider, model.interface.inputs
        data = {  # the caller can still change an array's shape
            name: data_for(value, provider) if value.on_device else checked_feed(name, value.contents, declared[name])
            for name, value in self.inputs.items()
        }
        arguments = list(map(data.get, program.names))
        results = execute(model, program, arguments, options, prepared.keep)
        values, fills = self._assigned(results, prepared.keep, set(map(id, arguments)))
        try:
            self._commit(values, fills)
        except BaseException:  # a Ctrl-C must not leave old and new state side by side
            self._commit(values, fills)
            raise

    def _assigned(
        self, results: list[Any], keep: list[bool], owned: set[int]
    ) -> tuple[list[OrtValue], list[tuple[OrtValue, TensorData]]]:
        """Each output's value, and what is to be written to which. Nothing is written yet, since inputs may be."""
        values, fills = [], []
        for (name, (on_device, value)), data, kept in zip(self.outputs.items(), results, keep):
            if value is None or data is not value.contents:
                if isinstance(data, DeviceArray):
                    if id(data) in owned:  # an input passed on, or a repeat
                        data.is_shared = True
                    owned.add(id(data))
                elif not isinstance(data, np.ndarray):
                    raise InvalidArgument(f"only tensors can be bound, and the output {name!r} is not one: use run")
                elif kept:
                    data = data.copy()  # it may be a view of a feed
                if value is None:
                    value = OrtValue(data, on_device)
                else:
                    check_holds(value, data, f"the output {name!r}")
                    fills.append((value, data))
            values.append(value)
        return values, fills

    def _commit(self, values: list[OrtValue], fills: list[tuple[OrtValue, TensorData]]) -> None:
        for value, data in fills:
            fill(value, data)
        self.results = values

    def _prepare(self, model: CompiledModel) -> tuple[Program, _Prepared]:
        targets = {name: value for name, (_, value) in self.outputs.items() if value is not None}
        _check_apart(targets)
        updated = {value for value in targets.values() if value.on_device}
        overwritable = frozenset(name for name, value in self.inputs.items() if value in updated)
        program = model.program(self.inputs, tuple(self.outputs), overwritable)
        has_device = not model.provider.is_host
        keep = [has_device and output.on_device for output in self.outputs.values()]
        self._prepared = prepared = _Prepared(weakref.ref(model), weakref.ref(program), keep, updated)
        return program, prepared


def _check_apart(targets: dict[str, OrtValue]) -> None:
    """Of two outputs in one place, one would be lost."""

    def refuse(first: str, second: str) -> InvalidArgument:
        return InvalidArgument(f"the outputs {first!r} and {second!r} are bound to the same memory")

    names: dict[OrtValue, str] = {}
    for name, value in targets.items():
        if names.setdefault(value, name) != name:
            raise refuse(names[value], name)
    arrays = {name: value.numpy() for name, value in targets.items() if not value.on_device}
    reaching: list[tuple[int, str]] = []  # the arrays that start earlier and may end later
    for (start, end), name in sorted((byte_bounds(array), name) for name, array in arrays.items()):
        reaching = [(stop, other) for stop, other in reaching if stop > start]
        for _, other in reaching:
            if np.shares_memory(arrays[other], arrays[name]):
                raise refuse(other, name)
        reaching.append((end, name))


def _array_at(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> Array:
    require(not is_on_device(device_type, device_id), "WebGPU memory has no address: bind an OrtValue instead")
    dtype, shape = element_dtype(element_type), sizes(shape)
    require(dtype.kind not in "OSUT", "element_type is a string's, and strings cannot be bound by address")
    length = math.prod(shape) * dtype.itemsize
    try:
        if length == 0:
            return np.empty(shape, dtype)
        if isinstance(address, bool | float) or not 0 < (address := size("buffer_ptr", address)) <= 2 * sys.maxsize:
            raise wrong("buffer_ptr", "an address other than the null pointer", address)
        return np.frombuffer(memoryview((ctypes.c_byte * length).from_address(address)), dtype).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise InvalidArgument(f"the shape {shape} is too large: {error}") from None
