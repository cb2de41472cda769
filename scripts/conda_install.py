"""Install packages from conda-forge into a folder, with neither conda nor root: conda_install.py FOLDER SPEC ..."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(folder, specs):
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]).resolve(), sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
