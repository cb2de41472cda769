"""Messages for the logger "anygpu", under onnxruntime's severities.

`logging` is imported only when a message can reach someone, so that a start stays quick.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from anygpu.threads import leaving_free

if TYPE_CHECKING:
    from logging import Handler, Logger

VERBOSE, INFO, WARNING, ERROR, FATAL = range(5)  # logging's levels are 10 to 50

# Severity, category, logid, place in the code, message.
Callback: TypeAlias = Callable[[int, str, str, str, str], object]

_NAME = "anygpu"


@dataclass(frozen=True)
class Scope:
    """What the options of a run or of a session say."""

    severity: int | None = None
    logid: str = ""


@dataclass
class _Defaults:
    severity: int | None = None
    callback: Callback | None = None


defaults = _Defaults()
run_scope: ContextVar[Scope] = ContextVar("run_scope", default=Scope())  # noqa: B039  (it is frozen)


@dataclass(frozen=True)
class Log:
    """The severity that counts is the run's, the session's or the default. Without any, the logger's level does."""

    model: str = "a model"
    scope: Scope = Scope()

    def wants(self, severity: int) -> bool:
        for least in (run_scope.get().severity, self.scope.severity, defaults.severity):
            if least is not None:
                return severity >= least
        if (logging := sys.modules.get("logging")) is None or not hasattr(logging, "getLogger"):  # or half imported
            return severity >= WARNING
        locks = [logging._lock]  # noqa: SLF001
        return bool(leaving_free(locks, lambda: logging.getLogger(_NAME).isEnabledFor(_level(severity))))

    def write(self, severity: int, message: str) -> None:
        if not self.wants(severity):
            return
        logid = run_scope.get().logid or self.scope.logid
        if (callback := defaults.callback) is not None:
            _call(callback, severity, logid, message)
        else:
            _emit(_level(severity), f"[{logid}] {message}" if logid else message)


def _level(severity: int) -> int:
    return 10 * (severity + 1)


def _call(callback: Callback, severity: int, logid: str, message: str) -> None:
    try:
        callback(severity, _NAME, logid, "", message)
    except Exception as error:  # a faulty callback must not fail the run
        _emit(_level(ERROR), f"the logger callback raised {error!r} for: {message}")


def _emit(level: int, message: str) -> None:
    """Past the logger's own level, which a severity overrides."""
    import logging

    shared = logging._lock  # type: ignore[attr-defined]  # noqa: SLF001
    logger = leaving_free([shared], lambda: logging.getLogger(_NAME))
    if level > logger.manager.disable:
        record = logger.makeRecord(_NAME, level, __file__, 0, message, (), None)
        receiver = logger if logger.hasHandlers() else logging.lastResort or logging.StreamHandler()
        handlers = [receiver] if isinstance(receiver, logging.Handler) else _handlers(logger)
        leaving_free([shared, *(handler.lock for handler in handlers)], lambda: receiver.handle(record))


def _handlers(logger: Logger | None) -> list[Handler]:
    return [*logger.handlers, *_handlers(logger.parent)] if logger else []
