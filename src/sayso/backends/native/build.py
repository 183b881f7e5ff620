"""Compiles csrc/ into one shared library, with the C compiler of the `ziglang` package.

The package's build hook uses this file before sayso is installed, so it imports only the standard library.
Run as a script, it brings the library beside it up to date.
"""

import hashlib
import os
import platform
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).parent / "csrc"
LIBRARY = SOURCE.with_name(
    {"win32": "libsayso.dll", "darwin": "libsayso.dylib"}.get(sys.platform, "libsayso.so")
)

KERNELS = {
    "x86_64": {
        "avx2": ["-mcpu=x86_64_v3"],
        "avx_vnni": ["-mcpu=x86_64_v3+avxvnni"],
        "avx512_vnni": ["-mcpu=x86_64_v4+avx512vnni-prefer_256_bit"],
    },
    "aarch64": {"neon_dotprod": ["-mcpu=generic+dotprod"]},
}
"""By architecture, each kernel's flags. All other files are compiled for the oldest CPU."""

# With contraction "on", a multiplication and an addition fuse exactly where they share an expression. So
# every copy of a loop rounds alike, which bit-for-bit results depend on.
_FLAGS = ["-std=gnu11", "-O2", "-ffp-contract=on", "-fno-math-errno", "-fvisibility=hidden", "-fPIC", "-g0"]


def source_digest() -> str:
    """The library holds this text, so that one built from other source is noticed."""
    files = sorted(SOURCE.rglob("*.[ch]"), key=Path.as_posix)
    return hashlib.sha256(b"".join(map(Path.read_bytes, [*files, Path(__file__)]))).hexdigest()


def is_current(library: Path) -> bool:
    return library.is_file() and source_digest().encode() in library.read_bytes()


def host_target() -> str:
    """This interpreter's platform, as zig names it."""
    if sys.platform == "win32":  # an emulated interpreter needs its own architecture, not the machine's
        return f"{'aarch64' if 'arm64' in sysconfig.get_platform() else 'x86_64'}-windows-gnu"
    machine = {"arm64": "aarch64", "ppc64le": "powerpc64le"}.get(platform.machine(), platform.machine())
    if sys.platform == "darwin":
        return f"{machine}-macos.11.0"
    return f"{machine}-linux-{'gnu.2.17' if platform.libc_ver()[0] == 'glibc' else 'musl'}"


def compile_objects(folder: Path, target: str) -> list[Path]:
    flags: dict[Path, list[str]] = {file: [] for file in [*SOURCE.glob("*.c"), SOURCE / "kernels/plain.c"]}
    for name, own in KERNELS.get(target.partition("-")[0], {}).items():
        flags[SOURCE / f"kernels/{name}.c"] = own

    def compile_file(file: Path) -> Path:
        output = folder / f"{file.stem}.o"
        zig_cc(target, *flags[file], f'-DSOURCE_DIGEST="{source_digest()}"', "-c", file, output=output)
        return output

    with ThreadPoolExecutor() as pool:
        return list(pool.map(compile_file, flags))


def build(output: Path, target: str) -> None:
    """The output appears whole, so a process that has the old one open goes on."""
    with tempfile.TemporaryDirectory(prefix=".build-", dir=output.parent) as scratch:
        library = Path(scratch, output.name)
        zig_cc(target, "-shared", "-s", *compile_objects(Path(scratch), target), output=library)
        library.replace(output)


def zig_cc(target: str, *arguments: str | Path, output: Path) -> None:
    """If the user has nowhere for zig's cache, it goes beside the output."""
    command = [sys.executable, "-m", "ziglang", "cc", "-target", target, *_FLAGS, *arguments, "-o", output]
    cache = {} if _has_zig_cache() else {"ZIG_GLOBAL_CACHE_DIR": str(output.with_name("zig-cache"))}
    subprocess.run(command, check=True, env=os.environ | cache)


def _has_zig_cache() -> bool:
    """Whether zig can write where it would choose to. A service's account may have no home."""
    if sys.platform == "win32" or os.environ.get("ZIG_GLOBAL_CACHE_DIR"):
        return True
    home, caches = os.environ.get("HOME"), os.environ.get("XDG_CACHE_HOME")
    if not (home or caches):
        return False
    folder = Path(caches or f"{home}/.cache", "zig")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


if __name__ == "__main__" and not is_current(LIBRARY):
    build(LIBRARY, host_target())
