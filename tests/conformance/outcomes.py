"""What becomes of a case on a provider, and what `exceptions.toml` says should."""

import tomllib
from functools import cache, partial
from pathlib import Path

from anygpu.errors import Fail
from tests.support import CPU, WEBGPU, open_session

EXCEPTIONS = Path(__file__).with_name("exceptions.toml")
PROVIDERS = {"cpu": CPU, "webgpu": WEBGPU}
PASSES, NEEDS_FALLBACK, FAILS = "passes", "needs fallback", "fails"
# Ten coin flips can match the expected ones by luck, so a random case has to pass many times.
_RANDOM, _DRAWS = ("Bernoulli", "RandomUniformLike"), 10


def _attempt(case, provider, *, fallback):
    try:
        run = partial(open_session(case.model, provider, fallback=fallback).run, None)
        for _ in range(_DRAWS if any(node.op_type in _RANDOM for node in case.model.graph.node) else 1):
            case.check(run)
    except Exception as error:
        return error
    return None


def outcome(case, provider):
    """The outcome, and the error behind it. The fallback is allowed only once the provider alone has refused."""
    error = _attempt(case, provider, fallback=False)
    if error is None:
        return PASSES, None
    if not isinstance(error, Fail) or provider == CPU:
        return FAILS, error
    second = _attempt(case, provider, fallback=True)
    return (NEEDS_FALLBACK, error) if second is None else (FAILS, second)


@cache
def exceptions():
    return tomllib.loads(EXCEPTIONS.read_text(encoding="utf-8"))


@cache
def listed():
    """The outcome and its reason, by provider and case name, for each case that does not simply pass."""
    return {
        (PROVIDERS[provider], name): (group["outcome"], group["reason"])
        for group in exceptions().get("group", [])
        for provider in group["providers"]
        for name in group["cases"]
    }


def expected_outcome(provider, name):
    return listed().get((provider, name), (PASSES, ""))[0]
