"""Loading the two suites into one form."""

import pickle
import re
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import json5
import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_node_model_tests
from onnx.backend.test.runner import Runner
from onnxruntime.capi import onnxruntime_pybind11_state as oracle_errors

from tests.downloads import cached
from tests.support import OPSET, make_model, oracle

WEB_CASES = Path(__file__).parents[3] / "shared" / "cases" / "ort-ops"
# What ONNX Runtime's own runner of the web cases allows its WebGPU provider.
_WEB_TOLERANCES = {"rtol": 1e-5, "atol": 1e-3}
# Many web cases name no opset, and some of those use attributes that later became inputs.
_WEB_OPSETS = (OPSET, 12, 9, 7)
_ORACLE_REFUSALS = tuple(
    getattr(oracle_errors, name)
    for name in ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")
)


@dataclass
class Case:
    model: onnx.ModelProto
    runs: list  # pairs of feeds and expected outputs
    rtol: float
    atol: float

    def check(self, run):
        for feeds, expected in self.runs:
            self._compare(run(feeds), expected)

    def _compare(self, actual, expected):
        """ONNX's own comparison, which by itself cannot take sequences of scalars or empty optionals."""
        if isinstance(expected, list):
            assert isinstance(actual, list) and len(actual) == len(expected), "the number of values differs"
            for pair in zip(actual, expected):
                self._compare(*pair)
        elif expected is None:
            assert actual is None
        else:
            Runner.assert_similar_outputs([expected], [actual], self.rtol, self.atol)


def _as_data(value):
    if isinstance(value, list):
        return [_as_data(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


@cache
def node_cases():
    """By name. ONNX computes these when they are imported, which takes long enough to keep the result."""

    def compute(path):
        with warnings.catch_warnings(action="ignore"):
            path.write_bytes(pickle.dumps(load_node_model_tests()))

    cases = {}
    path = cached(f"node-cases-{onnx.__version__}-{ml_dtypes.__version__}-{np.__version__}.pickle", compute)
    for test in pickle.loads(path.read_bytes()):
        names = [value.name for value in test.model.graph.input]
        runs = [(dict(zip(names, _as_data(list(given)))), _as_data(list(wanted))) for given, wanted in test.data_sets]
        cases[test.name.removeprefix("test_")] = Case(test.model, runs, test.rtol, test.atol)
    return cases


@cache
def web_case_sources():
    """By name: a group of cases, and one of them."""

    def parse(path):  # json5 takes many seconds over these files
        path.write_bytes(pickle.dumps({file.stem: json5.loads(file.read_text(encoding="utf-8")) for file in files}))

    files = sorted(WEB_CASES.glob("*.jsonc"))
    stamp = sum(file.stat().st_size for file in files)
    return {
        f"{stem}.{group_number}.{case_number}": (group, case)
        for stem, groups in pickle.loads(cached(f"web-cases-{stamp}.pickle", parse).read_bytes()).items()
        for group_number, group in enumerate(groups)
        for case_number, case in enumerate(group["cases"])
    }


def _web_tensor(source):
    if source.get("data") is None:
        return None
    dtype = getattr(ml_dtypes, source["type"], source["type"])
    return np.array(source["data"]).astype(dtype).reshape(source["dims"])


def _web_case(group, case, opset):
    inputs, outputs = ([_web_tensor(tensor) for tensor in case[side]] for side in ("inputs", "outputs"))
    input_names = ["" if array is None else f"x{place}" for place, array in enumerate(inputs)]
    output_names = ["" if array is None else f"y{place}" for place, array in enumerate(outputs)]
    node = helper.make_node(group["operator"], input_names, output_names, domain=group.get("opset", {}).get("domain"))
    for attribute in group.get("attributes", []):
        kind = getattr(onnx.AttributeProto, attribute["type"].upper())
        value = float(attribute["data"]) if attribute["type"] == "float" else attribute["data"]
        node.attribute.append(helper.make_attribute(attribute["name"], value, attr_type=kind))
    given = {name: array for name, array in zip(input_names, inputs) if name}
    # ONNX Runtime's Python API cannot feed 4-bit integers.
    constants = {name: given.pop(name) for name in list(given) if given[name].dtype.kind == "V"}
    model = make_model([node], given, constants=constants, opset=opset, dynamic="inputShapeDefinitions" in group)
    return Case(model, [(given, [array for array in outputs if array is not None])], **_WEB_TOLERANCES)


@cache
def web_case(name):
    """None unless ONNX Runtime's CPU provider passes it: some of these cases are not valid ONNX."""
    group, source = web_case_sources()[name]
    declared = group.get("opset")
    for opset in [declared["version"]] if declared and not declared["domain"] else _WEB_OPSETS:
        case = _web_case(group, source, opset)
        try:
            case.check(lambda feeds, model=case.model: oracle(model, feeds))
        except (AssertionError, *_ORACLE_REFUSALS):
            continue
        return case
    return None


def all_cases(pattern=""):
    web = {name: web_case(name) for name in web_case_sources() if re.search(pattern, name)}
    return {name: case for name, case in (node_cases() | web).items() if case and re.search(pattern, name)}
