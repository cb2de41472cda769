"""IOBinding: inputs and outputs that stay named, and in their place, from one run to the next."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anygpu.api.feeds import checked_feed, is_exactly
from anygpu.api.values import OrtValue, element_dtype, is_on_device
from anygpu.engine.program import Program
from anygpu.errors import InvalidArgument, require
from anygpu.graph.dtypes import Array
from anygpu.providers.base import TensorData

if TYPE_CHECKING:
    from anygpu.api.options import RunOptions
    from anygpu.api.session import InferenceSession


class _Output(NamedTuple):
    on_device: bool
    target: OrtValue | None = None  # without one, each run makes a new value


_NEW_VALUE = {False: _Output(False), True: _Output(True)}


class IOBinding:
    """An OrtValue that is bound as an input and as an output is read first, and then updated."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, _Output] = {}
        self._results: list[OrtValue] | None = None
        # These are kept between runs, until what they follow from is bound anew.
        self._program: weakref.ref[Program] | None = None  # weak, so that closing the session frees it
        self._updated: set[OrtValue] = set()  # the values on the device that runs fill
        self._keep: list[bool] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._bind_input(name, OrtValue(self._checked(name, arr_on_cpu)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        data, declared = _given(ortvalue)._data, self._session._model.graph.inputs.get(name)
        if declared is None or not is_exactly(data, declared):
            self._checked(name, data)
        self._bind_input(name, ortvalue)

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
            self._bind_output(name, _NEW_VALUE[is_on_device(device_type, device_id)])
        elif element_type is None or shape is None:
            raise InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            array = _array_at(device_type, device_id, element_type, shape, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue(array))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, _Output(_given(ortvalue)._on_device, ortvalue))

    def get_outputs(self) -> list[OrtValue]:
        """The last run's, in the order in which they were bound."""
        if self._results is None:
            raise InvalidArgument("the binding has no outputs yet: call run_with_iobinding first")
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy() if value._on_device else value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs, self._program = {}, None

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results, self._program = {}, None, None

    def synchronize_inputs(self) -> None:
        """No effect: the device does its work in the order in which it was asked."""

    def synchronize_outputs(self) -> None:
        """No effect: whatever reads a value waits for it."""

    def _checked(self, name: str, value: Any) -> TensorData:
        declared = self._session._model.graph.inputs.get(name)
        if declared is None:
            raise InvalidArgument(f"the model has no input {name!r}; its inputs are {list(self._session._required)}")
        data: TensorData = checked_feed(name, value, declared)
        if data is None or isinstance(data, list):
            raise InvalidArgument(f"only tensors can be bound, and {name!r} is a {declared.text}: use run")
        return data

    def _bind_input(self, name: str, value: OrtValue) -> None:
        before = self._inputs.get(name)
        if before is not value and (before is None or before in self._updated or value in self._updated):
            self._program = None
        self._inputs[name] = value

    def _bind_output(self, name: str, output: _Output) -> None:
        if self._outputs.get(name) != output:
            if name not in self._session._output_places:
                raise InvalidArgument(f"the model has no output {name!r}; it has {list(self._session._output_places)}")
            self._outputs[name], self._program = output, None

    def _run(self, options: RunOptions | None) -> None:
        require(self._outputs, "no output is bound")
        placer, inputs = self._session._placer, self._inputs
        program = None if self._program is None else self._program()
        shared = any(value._shares_data for value in self._updated)
        if program is None or program.placer is not placer or shared:
            program = self._choose_program()
        provider = placer.providers[0]
        self._results = None  # so that the new results can have their memory
        arguments = [inputs[name]._data_for(provider) if name in inputs else None for name in program.names]
        results = self._session._execute(program, arguments, options, self._keep)

        values, owners = [], {id(value._data): value for value in inputs.values()}
        for (name, (on_device, value)), data, kept in zip(self._outputs.items(), results, self._keep):
            if value is None or data is not value._data:
                if data is None or isinstance(data, list):
                    raise InvalidArgument(f"only tensors can be bound, and the output {name!r} is not one: use run")
                if kept and isinstance(data, np.ndarray):
                    data = data.copy()  # it may be a view of a feed
                if value is None:
                    value = OrtValue(data, on_device)
                else:
                    value._fill(data, f"the output {name!r}")
                if (owner := owners.setdefault(id(data), value)) is not value:  # an input passed on, or a repeat
                    owner._shares_data = value._shares_data = True
            values.append(value)
        self._results = values

    def _choose_program(self) -> Program:
        has_device = not self._session._placer.providers[0].is_host
        self._keep = [has_device and output.on_device for output in self._outputs.values()]
        self._updated = {value for on_device, value in self._outputs.values() if on_device and value is not None}
        uses = Counter(self._inputs.values())
        spare = {value for value in self._updated if uses[value] == 1 and not value._shares_data}
        overwritable = frozenset(name for name, value in self._inputs.items() if value in spare)
        program = self._session._program(self._inputs, tuple(self._outputs), overwritable)
        self._program = None if any(value._shares_data for value in self._updated) else weakref.ref(program)
        return program


def _given(value: OrtValue) -> OrtValue:
    if not isinstance(value, OrtValue):
        raise InvalidArgument(f"expected an OrtValue, got {type(value).__name__}")
    return value


def _array_at(device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int) -> Array:
    require(not is_on_device(device_type, device_id), "WebGPU memory has no address: bind an OrtValue instead")
    dtype = element_dtype(element_type)
    require(dtype.kind not in "OSU", "strings cannot be bound by address")
    require(all(size >= 0 for size in shape), f"the shape {list(shape)} has a negative size")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    require(address, "buffer_ptr is a null pointer")
    return np.frombuffer(memoryview((ctypes.c_byte * size).from_address(address)), dtype).reshape(shape)
