"""Makes the folder to upload as a Space: the app, this checkout's sayso, and their requirements.

A Space installs its requirements before its files are there, and sayso is not on PyPI. So the package lies
beside the app, with its kernels compiled for a Space's machine.
"""

import argparse
import runpy
import shutil
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
NATIVE = "sayso/backends/native"
TARGET = "x86_64-linux-gnu.2.17"


def assemble(folder):
    skipped = shutil.ignore_patterns("__pycache__", ".*", "libsayso.*", Path(__file__).name)
    shutil.copytree(HERE, folder, ignore=skipped)
    shutil.copytree(ROOT / "src/sayso", folder / "sayso", ignore=skipped)
    shutil.copy(ROOT / "LICENSE", folder)

    kernels, library = (
        runpy.run_path(str(ROOT / "src" / NATIVE / "build.py")),
        folder / NATIVE / "libsayso.so",
    )
    if kernels["host_target"]() == TARGET and kernels["is_current"](kernels["LIBRARY"]):
        shutil.copy(kernels["LIBRARY"], library)
    else:
        kernels["build"](library, TARGET)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["torch"]
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="A new folder, outside examples/space.")
    folder = parser.parse_args().folder.resolve()
    if folder.exists() or folder.is_relative_to(HERE):
        parser.error("Name a folder that does not exist yet, outside examples/space.")
    assemble(folder)
    print(f"Upload it with: hf upload OWNER/NAME {folder} . --repo-type space")
