"""Each command is imported by name."""

from PyInstaller.utils.hooks import collect_submodules

hiddenimports = collect_submodules("anygpu.cli")
