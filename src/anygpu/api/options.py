"""Options of a session."""

from __future__ import annotations

from anygpu.errors import InvalidArgument


class SessionOptions:
    """Of its config entries, `session.disable_cpu_ep_fallback` has an effect."""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArgument(f"the session options have no config entry {key!r}")
        return self._entries[key]


def cpu_fallback_disabled(options: SessionOptions) -> bool:
    value = options._entries.get("session.disable_cpu_ep_fallback", "0")
    if value not in ("0", "1"):
        raise InvalidArgument(f'session.disable_cpu_ep_fallback is "0" or "1", not {value!r}')
    return value == "1"
