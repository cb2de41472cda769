"""What PyInstaller cannot see: modules that are imported by name, shaders, and the stand-in for onnxruntime."""

from importlib.util import find_spec

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

# The cache's keys are a hash of the sources, and a stored Program's primitives are checked against their folder.
module_collection_mode = "pyz+py"

datas = collect_data_files("anygpu")
for folder in ("standin", "providers/webgpu/kernels"):  # with Python files that are loaded by their paths
    datas += collect_data_files("anygpu", include_py_files=True, subdir=folder)

hiddenimports = ["ml_dtypes", "wgpu.backends.wgpu_native.extras", "wgpu.resources"]
for package in ("frontend", "graph", "providers"):
    hiddenimports += collect_submodules(f"anygpu.{package}")

if find_spec("wgpudawn") is not None:
    hiddenimports += ["wgpudawn.backends.dawn.extras"]
    # It reads this one as a file, which its own hook forgets.
    datas += collect_data_files("wgpudawn", include_py_files=True, includes=["_static_version.py"])
