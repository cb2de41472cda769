"""Hooks for PyInstaller, which finds this folder through the package's entry point."""

from pathlib import Path


def get_hook_dirs() -> list[str]:
    return [str(Path(__file__).parent)]
