"""onnxruntime's public names beside ours, and beside the manual's table of those that we lack."""

import pkgutil
import re
from dataclasses import fields, is_dataclass
from enum import EnumType
from pathlib import Path
from types import ModuleType

import onnxruntime

import anygpu

PAGE = Path(__file__).parents[2] / "docs/moving-from-onnxruntime.md"
MODULE = "The module"


def public(owner):
    names = {*dir(owner), *(each.name for each in (fields(owner) if is_dataclass(owner) else ()))}
    return {name for name in names if not name.startswith("_")}


def names_of(package):
    """With its submodules, whether or not they are imported, and without the other modules that it imports."""
    own = {name for name in public(package) if not isinstance(getattr(package, name), ModuleType)}
    return own | {module.name for module in pkgutil.iter_modules(package.__path__)}


def lacking():
    pairs = {(MODULE, name) for name in names_of(onnxruntime) - names_of(anygpu)}
    for name in anygpu.__all__:
        ours, theirs = getattr(anygpu, name), getattr(onnxruntime, name, None)
        if isinstance(theirs, type):
            of_members = {"name", "value"} if isinstance(ours, EnumType) else set()
            pairs |= {(name, member) for member in public(theirs) - public(ours) - of_members}
    return pairs


def test_the_table_has_exactly_the_names_that_anygpu_lacks():
    section = PAGE.read_text(encoding="utf-8").partition("### Names that anygpu lacks")[2].partition("\n#")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("|")][2:]
    listed = {(owner.strip(" `"), name) for owner, names in rows for name in re.findall(r"`(\w+)`", names)}
    assert listed == lacking()
