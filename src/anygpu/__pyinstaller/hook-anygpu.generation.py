"""The packages of the extra `text` are imported by name."""

from importlib.util import find_spec

hiddenimports = [name for name in ("llguidance", "soundfile", "soxr", "tokenizers") if find_spec(name) is not None]
