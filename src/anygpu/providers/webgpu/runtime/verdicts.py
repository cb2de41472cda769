"""The outcome of a run's checks, for a run that nobody has waited for.

Such a run leaves its status word in a slot of the device's ledger, and its results carry a Verdict. So do the results
of each run that reads them. Fetching one of them reads the ledger too, and raises if a check behind it has failed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NoReturn

from anygpu.errors import InvalidArgument
from anygpu.graph.dtypes import UINT32, Array
from anygpu.providers.base import Doubt
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, Buffer, Device
from anygpu.providers.webgpu.runtime.transfer import Wanted, transfers_of

# Runs that may queue up before one of them waits.
_SLOTS = 256
_REMINDER = "\nThat was in an earlier run, whose results this one rests on: give those values new contents."


@dataclass
class Failure:
    """One failed check. All the verdicts that rest on it share it."""

    message: str
    is_reported: bool = False

    def report(self) -> NoReturn:
        again, self.is_reported = self.is_reported, True
        raise InvalidArgument(self.message + _REMINDER * again)


class Verdict(Doubt):
    sources: Collection[Verdict]

    def __init__(self, device: Device, checks: Sequence[str], sources: Collection[Verdict]) -> None:
        self._device = device
        self.checks = checks  # the run's own error messages
        self.sources = sources
        self.error: Failure | None = None
        self.is_pending = True

    def check(self) -> None:
        if not self.has_passed:
            self._device.exclusively(lambda: ledger_of(self._device).checked_fetch([], [self]))

    @property
    def has_passed(self) -> bool:
        return not self.is_pending and self.error is None


class Ledger:
    """Callers hold the device's lock."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._transfers = transfers_of(device)
        self._buffer = Buffer(device, 4 * _SLOTS, COPY_SRC | COPY_DST)
        self._pending: list[Verdict] = []  # by slot

    def defer(self, status: Buffer | None, checks: Sequence[str], sources: Collection[Verdict]) -> Verdict | None:
        """For the results of the run that has just been submitted."""
        if status is None and len(sources) < 2:
            return next(iter(sources), None)
        if len(self._pending) == _SLOTS:
            self._settle([])
        if status is not None:
            self._transfers.copy(status, self._buffer, 4 * len(self._pending), 4)
        self._pending.append(verdict := Verdict(self._device, () if status is None else checks, sources))
        return verdict

    def checked_fetch(self, wanted: Sequence[Wanted], verdicts: Collection[Verdict]) -> list[Array]:
        """The arrays, in one wait that also settles the verdicts."""
        waits = any(verdict.is_pending for verdict in verdicts)
        arrays = self._settle(wanted) if waits else self._transfers.download(wanted)
        _report(verdicts)
        return arrays

    def start_checked_fetch(self, wanted: Wanted, verdicts: Collection[Verdict]) -> Callable[[], Array]:
        """Gives the function that waits for the array, and settles the verdicts of the runs before it."""
        pending = list(self._pending)
        statuses = (self._buffer, (max(len(pending), 1),), UINT32)
        download = self._transfers.start_download([wanted, statuses], self._device.encoder())

        def finish() -> Array:
            array, statuses = download()
            _pronounce(pending, statuses)
            _report(verdicts)
            return array

        return finish

    def _settle(self, wanted: Sequence[Wanted]) -> list[Array]:
        *arrays, statuses = self._transfers.download([*wanted, (self._buffer, (len(self._pending),), UINT32)])
        _pronounce(self._pending, statuses)
        self._pending = []
        return arrays


def _pronounce(verdicts: Sequence[Verdict], statuses: Array) -> None:
    for verdict, failed in zip(verdicts, statuses.tolist()):
        if verdict.is_pending:
            own = Failure(verdict.checks[failed - 1]) if failed and verdict.checks else None
            verdict.error = next((source.error for source in verdict.sources if source.error), own)
            verdict.is_pending, verdict.sources = False, ()


def _report(verdicts: Collection[Verdict]) -> None:
    for verdict in verdicts:
        if verdict.error is not None:
            verdict.error.report()


@cache
def ledger_of(device: Device) -> Ledger:
    return Ledger(device)
