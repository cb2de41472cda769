"""What is known of an adapter and driver, and having the rest found out. A warm start needs only this file."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from anygpu.graph.weights import digest
from anygpu.providers.webgpu.runtime.device import Device
from anygpu.providers.webgpu.target import Target
from anygpu.store import Store
from anygpu.threads import Task, Workers

if TYPE_CHECKING:
    from anygpu.providers.webgpu.selfcheck.examination import Case

_REPORT = "Please report this, with the output of `anygpu devices --check`."

_examiner = Workers("anygpu-check", 1)


@dataclass(frozen=True)
class Findings:
    """`checked` is in the terms of `Plan.fast_paths`. The others say what went wrong."""

    checked: frozenset[str] = frozenset()
    failed: Mapping[str, str] = field(default_factory=dict)  # by fast path
    unsound: Mapping[str, str] = field(default_factory=dict)  # by probe: wrong even with no fast path

    def __or__(self, other: Findings) -> Findings:
        failed, unsound = {**self.failed, **other.failed}, {**self.unsound, **other.unsound}
        return Findings(self.checked | other.checked, failed, unsound)

    def complaints(self, adapter: str) -> list[str]:
        return [
            f"anygpu has switched off its fast path {path}, which failed its check on {adapter} ({fault}). {_REPORT}"
            for path, fault in self.failed.items()
        ] + [
            f"results on {adapter} may be wrong: it fails anygpu's check of {probe}, also with no fast path ({fault}). "
            f"Use another adapter or the CPU provider where that matters. {_REPORT}"
            for probe, fault in self.unsound.items()
        ]


_known: dict[str, Findings] = {}  # in this process, by the name of their file


class Record:
    """One adapter's findings, for a session with this cache or none."""

    def __init__(self, device: Device, store: Store | None) -> None:
        system = os.uname().release if sys.platform == "darwin" else ""  # which is the version of Metal's driver
        key = (sys.modules["anygpu"].__version__, *device.adapter.key, system, device.binding.module.__version__)
        self._name = f"{digest(repr(key).encode())}.checks"
        self._store = store
        self._stored = self._read()
        self._expected: set[str] = set()
        self._ready: list[Case] = []  # compiled for what is expected
        _known[self._name] = self.findings | self._stored

    @property
    def findings(self) -> Findings:
        return _known.get(self._name, Findings())

    def expect(self, device: Device, target: Target, wanted: Set[str]) -> None:
        """While a plan is written: a driver needs as long for a probe's shaders as for the plan's own."""
        if new := wanted - self._expected - self.findings.checked:
            self._expected |= new
            # Two threads that compile at once only take Python's lock from each other, and both parse each template.
            _examiner.submit(_start_shaders, device, target, new, self.findings.failed, self._ready).wait()

    def start(self, device: Device, target: Target, wanted: Collection[str]) -> Task[None] | None:
        """On another thread, beside the upload of the weights. None if nothing is left to do."""
        if self.findings.checked.issuperset(wanted) and (self._store is None or self._stored == self.findings):
            return None
        return _examiner.submit(self._complete, device, target, wanted)

    def replace(self, findings: Findings) -> None:
        _known[self._name] = self._stored = findings
        if self._store is not None:
            text = json.dumps([sorted(findings.checked), findings.failed, findings.unsound])
            self._store.write(self._name, text.encode())

    def _complete(self, device: Device, target: Target, wanted: Collection[str]) -> None:
        findings = self.findings
        if missing := frozenset(wanted) - findings.checked:
            findings |= _examined(device, target, missing, findings.failed, self._ready)
            self._ready[:] = [case for case in self._ready if case.probe.covers not in missing]
        self.replace(findings | self._read())  # another process may have added to the file

    def _read(self) -> Findings:
        if self._store is None or (data := self._store.read(self._name)) is None:
            return Findings()
        checked, failed, unsound = json.loads(data.tobytes())
        return Findings(frozenset(checked), failed, unsound)


def _start_shaders(
    device: Device, target: Target, wanted: Set[str], failed: Collection[str], ready: list[Case]
) -> None:
    from anygpu.providers.webgpu.selfcheck.examination import compiled_cases  # the compiler
    from anygpu.providers.webgpu.selfcheck.probes import probes_of

    ready += compiled_cases(device, target, probes_of(wanted), failed)


def _examined(
    device: Device, target: Target, wanted: frozenset[str], failed: Collection[str], ready: list[Case]
) -> Findings:
    from anygpu.providers.webgpu.selfcheck.examination import examine
    from anygpu.providers.webgpu.selfcheck.probes import probes_of

    outcomes = examine(device, target, probes_of(wanted), failed, ready)
    return Findings(wanted, outcomes.failed, outcomes.unsound)
