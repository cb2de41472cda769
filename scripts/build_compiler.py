"""Add the compiler to the npm package: Pyodide, anygpu's Python and what that imports. `npm pack` runs it."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "js/compiler"
PYODIDE = "pyodide@314.0.8"
WHEELS = ["--python-version=3.14", "--platform=pyemscripten_2026_0_wasm32", "--platform=manylinux_2_28_x86_64"]

_OF_PYODIDE = {
    "loader": "pyodide.mjs",
    "module": "pyodide.asm.mjs",
    "wasm": "pyodide.asm.wasm",
    "library": "python_stdlib.zip",
}
# Tests, headers, type stubs, native extensions, and what only runs on a desktop.
_UNUSED = re.compile(
    r"/tests/|^numpy/(f2py|testing|_pyinstaller)/|^onnx/(backend|test)/|^anygpu/(cli|standin)/|__pycache__|/precompiled/"
    r"|\.(pyi|pxd|h|c|cc|a|proto|proto3)$|linux-gnu\.so$"
)


def download(folder):
    folder.mkdir(exist_ok=True)
    # The options of an outer `npm pack` are inherited, and its output may be read as JSON.
    npm = [shutil.which("npm"), "pack", "--silent", "--no-dry-run", "--pack-destination", folder]
    subprocess.run([*npm, PYODIDE], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", *WHEELS]
    subprocess.run([*pip, "--dest", folder, "--requirement", SOURCES / "requirements.txt"], check=True)


def python_packages(downloads):
    """As a zip file that is the same for the same contents."""
    members = {"ml_dtypes.py": (SOURCES / "ml_dtypes.py").read_bytes()}
    for path in (ROOT / "src/anygpu").rglob("*"):
        if path.suffix in (".py", ".wgsl"):
            members[path.relative_to(ROOT / "src").as_posix()] = path.read_bytes()
    for path in downloads.glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            members |= {name: wheel.read(name) for name in wheel.namelist()}
    with zipfile.ZipFile(contents := BytesIO(), "w") as archive:
        for name in sorted(name for name in members if not _UNUSED.search(name) and not name.endswith("/")):
            archive.writestr(zipfile.ZipInfo(name), members[name], zipfile.ZIP_DEFLATED)
    return contents.getvalue()


def servable(script):
    """Vite's development server looks for a script's source map, and for a package that only Node would import."""
    script = script.replace(b'import("ws")', b'import(/* @vite-ignore */ String("ws"))')
    return re.sub(rb"(?m)^//# sourceMappingURL=.*", b"", script)


def build(downloads, package):
    """The files' folder is named for their contents, so that a page never meets those of another version."""
    files = {"worker": ("worker.js", (SOURCES / "worker.js").read_bytes())}
    with tarfile.open(next(downloads.glob("pyodide-*.tgz"))) as archive:
        for role, name in _OF_PYODIDE.items():
            contents = archive.extractfile(f"package/{name}").read()
            files[role] = name, servable(contents) if name.endswith(".mjs") else contents
        info = json.load(archive.extractfile("package/pyodide-lock.json"))["info"]
    files["packages"] = "packages.zip", python_packages(downloads)
    version = hashlib.sha256(b"".join(contents for _, contents in files.values())).hexdigest()[:12]

    for stale in (package / "compiler").glob("anygpu-compiler-*"):
        shutil.rmtree(stale)
    (folder := package / "compiler" / f"anygpu-compiler-{version}").mkdir()
    entries = ""
    for role, (name, contents) in files.items():
        (folder / name).write_bytes(contents)
        # Bundlers copy what is named in this form. Vite would turn a small file into a data URL.
        url = f'new URL("./{folder.name}/{name}{"?no-inline" * (role == "worker")}", import.meta.url)'
        entries += f'  {role}: {{ name: "{name}", bytes: {len(contents)}, url: () => {url} }},\n'
    module = f'export const folder = "{folder.name}";\nexport const info = {json.dumps(info)};\n'
    (package / "compiler/built.js").write_text(f"{module}export const files = {{\n{entries}}};\n", encoding="utf-8")
    shutil.copyfile(ROOT / "LICENSE", package / "LICENSE")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        download(Path(temporary))
        build(Path(temporary), ROOT / "js")
