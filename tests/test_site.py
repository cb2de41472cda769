"""The manual builds with no broken link, and its reference is complete."""

import inspect
import subprocess
import sys
from pathlib import Path

import anygpu
import anygpu.backend
import anygpu.generation

ROOT = Path(__file__).parents[1]
MODULES = [anygpu, anygpu.backend, anygpu.generation]


def public_api():
    """Functions, classes and their own methods and properties, by their full names."""
    for module in MODULES:
        for name in module.__all__:
            if inspect.isclass(value := getattr(module, name)) or inspect.isroutine(value):
                yield f"{module.__name__}.{name}", value
            for member, inner in vars(value).items() if inspect.isclass(value) else ():
                if not member.startswith("_") and (inspect.isroutine(inner) or isinstance(inner, property)):
                    yield f"{module.__name__}.{name}.{member}", inner


def is_internal(value):
    return not inspect.isclass(value) and "may change in any release" in (value.__doc__ or "")


def test_all_that_is_public_has_a_docstring():
    made_up = lambda value: value.__doc__.startswith(f"{getattr(value, '__name__', '')}(")  # noqa: E731  (by dataclass)
    assert not [name for name, value in public_api() if not value.__doc__ or made_up(value)]


def test_the_site_builds_and_its_reference_has_all_that_is_public(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reference = (tmp_path / "reference.html").read_text(encoding="utf-8")
    assert not [name for name, value in public_api() if (f'id="{name}"' in reference) == is_internal(value)]
