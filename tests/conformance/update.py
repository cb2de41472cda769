"""Rewrite `exceptions.toml` from a run of every case: python -m tests.conformance.update

Reasons that are in the list already stay. A new failure gets its error as the reason: fix it, or explain it there.
"""

import argparse
import json
import re
from collections import defaultdict

from rich.progress import track

from tests.conformance.cases import all_cases, web_case, web_case_sources
from tests.conformance.outcomes import EXCEPTIONS, NEEDS_FALLBACK, PASSES, PROVIDERS, exceptions, listed, outcome

_HEADER = """\
# The cases that do not simply pass. "needs fallback" passes only where operators may run on the CPU.
# A name with dots is one of ONNX Runtime's web cases: its file, group and place in the group.
# `python -m tests.conformance.update` rewrites this file, and keeps its reasons.
"""


def _reason(result, error):
    if result == NEEDS_FALLBACK:
        reason = re.search(r"would run on the CPU \((.*)\), but", str(error))[1]
        reason = re.sub(r"float[468]_\w+", "floats of 8 bits or fewer", reason)
        return reason.replace("it has no GPU form for these inputs", "the operator runs only on the host")
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def measure(pattern):
    cases = all_cases(pattern)
    entries = {key: value for key, value in listed().items() if key[1] not in cases}
    for name, case in track(cases.items()):
        for provider in PROVIDERS.values():
            result, error = outcome(case, provider)
            known = listed().get((provider, name), (PASSES,))
            if result != PASSES:
                entries[provider, name] = known if known[0] == result else (result, _reason(result, error))
    return entries


def as_toml(entries, web_cases):
    providers_of = defaultdict(list)
    for short, provider in PROVIDERS.items():
        for (listed_provider, name), (result, reason) in entries.items():
            if listed_provider == provider:
                providers_of[result, reason, name].append(short)
    groups = defaultdict(list)
    for (result, reason, name), providers in sorted(providers_of.items()):
        groups[result, reason, json.dumps(providers)].append(name)
    head = f"{_HEADER}\nweb_cases = {web_cases}  # how many of them ONNX Runtime's CPU provider passes\n"
    return head + "".join(
        f'\n[[group]]\noutcome = "{result}"\nproviders = {providers}\nreason = {json.dumps(reason)}\n'
        f"cases = {json.dumps(names, indent=4)}\n"
        for (result, reason, providers), names in groups.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match this")
    entries = measure(parser.parse_args().pattern)
    web_cases = sum(web_case(name) is not None for name in web_case_sources()) or exceptions()["web_cases"]
    EXCEPTIONS.write_text(as_toml(entries, web_cases), encoding="utf-8")
