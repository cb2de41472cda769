"""ONNX's node cases on WebNN. `pytest -s` prints the counts."""

from collections import Counter

from anygpu.providers.webnn import NAME
from tests.conformance.cases import node_cases
from tests.conformance.outcomes import FAILS, PASSES, expected_outcome, outcome
from tests.support import CPU


def test_most_pass_without_the_cpu_and_none_is_wrong(browser, monkeypatch):
    monkeypatch.setenv("ANYGPU_BROWSER", browser)
    outcomes = {name: outcome(case, NAME) for name, case in node_cases().items()}
    counts = Counter(result for result, _ in outcomes.values())
    print(dict(counts))
    failures = {name: error for name, (result, error) in outcomes.items() if result == FAILS}
    assert {name: error for name, error in failures.items() if expected_outcome(CPU, name) != FAILS} == {}
    assert counts[PASSES] >= 1000
