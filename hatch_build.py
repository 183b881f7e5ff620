"""Compiles the native runtime's library when a wheel is built, or when sayso is installed as editable."""

import runpy
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "sayso/backends/native"


class NativeLibraryHook(BuildHookInterface):
    def initialize(self, version, build_data):
        builder = runpy.run_path(str(Path(self.root, "src", PACKAGE, "build.py")))
        library, target = builder["LIBRARY"], builder["host_target"]()
        self._scratch = tempfile.mkdtemp()
        if version != "editable":  # the source may be read-only
            library = Path(self._scratch, library.name)
            build_data["force_include"][str(library)] = f"{PACKAGE}/{library.name}"
            # The library uses nothing of Python's, so one wheel serves every version.
            build_data.update(pure_python=False, tag=f"py3-none-{_platform_tag(target)}")
        if not builder["is_current"](library):
            builder["build"](library, target)

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self._scratch)


def _platform_tag(target):
    if sys.platform == "darwin":  # a universal Python names both architectures, and the library has one
        return f"macosx_11_0_{'arm64' if target.startswith('aarch64') else 'x86_64'}"
    return sysconfig.get_platform().replace("-", "_").replace(".", "_")
