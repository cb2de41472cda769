"""ONNX's node cases on WebNN. `pytest -s` prints the counts."""

from collections import Counter

import pytest

from anygpu.providers.webnn import NAME
from tests.conformance.cases import node_cases
from tests.conformance.outcomes import FAILS, PASSES, outcome
from tests.support import CPU


@pytest.mark.parametrize("expanded", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["unexpanded", "all"])
def test_most_pass_without_the_cpu_and_none_is_wrong(browser, monkeypatch, expanded):
    """The cases that spell an operator's definition out take most of the time."""
    monkeypatch.setenv("ANYGPU_BROWSER", browser)
    cases = {name: case for name, case in node_cases().items() if expanded or "_expanded" not in name}
    outcomes = {name: outcome(case, NAME) for name, case in cases.items()}
    counts = Counter(result for result, _ in outcomes.values())
    print(dict(counts))
    failures = {name: error for name, (result, error) in outcomes.items() if result == FAILS}
    assert {name: error for name, error in failures.items() if outcome(cases[name], CPU)[0] != FAILS} == {}
    assert counts[PASSES] >= 1000
