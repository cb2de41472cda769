"""Hatch runs this when it builds a wheel, to precompile the kernels' templates."""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = "anygpu/providers/webgpu/kernels"


class Precompile(BuildHookInterface):
    def initialize(self, version, build_data):
        templates = runpy.run_path(str(Path(self.root, "src", KERNELS, "templates.py")))
        self._folder = TemporaryDirectory()
        if version == "editable":
            templates["precompile"]()
        else:
            templates["precompile"](Path(self._folder.name))
            build_data["force_include"][self._folder.name] = f"{KERNELS}/{templates['PRECOMPILED'].name}"

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
