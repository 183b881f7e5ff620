"""Each kernel against the plain one and against NumPy: natively, emulated, sanitized, and on Arm."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sayso.backends.native import build
from sayso.backends.native.library import load_library, supported_kernels
from sayso.backends.native.linear import PackedLinear, Storage, linear_layout, pack_linear
from tests.backends.checks import refused
from tests.backends.native.kernel_checks import (
    CHECKS,
    hadamard,
    kernels_named,
    linear,
    normal,
    relative_error,
)

HERE = Path(__file__).parent
NATIVE = list(supported_kernels(load_library(build.LIBRARY)))
PLAIN = kernels_named("plain")


def output_of(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.parametrize("check", CHECKS)
def test_this_cpus_kernels(check, name, tmp_path):
    check(kernels_named(name), tmp_path)


@pytest.mark.parametrize("width", [2048, 192, 35])
def test_the_plain_linear_layer_against_numpy(width):
    x = normal(9, width) * np.logspace(-4, 4, 9, dtype=np.float32)[:, None]
    weight, bias, gain = normal(50, width, seed=1), normal(50, seed=2) / 1e4, 1 + normal(width, seed=3) / 5
    exact = 0.5 * ((x * gain).astype(np.float64) @ weight.T + bias)
    one, two = (
        relative_error(linear(PLAIN, weight, bias, gain=gain, scale=0.5, two_terms=terms)(x), exact)
        for terms in (False, True)
    )
    assert 1e-4 < two < one < 0.02


def test_the_plain_kernels_integer_sums_are_exact():
    """These activations are whole numbers after the rotation, with a scale of 1, so NumPy can repeat the sums."""
    rotated = np.random.default_rng(0).integers(-30, 31, (7, 64))
    rotated[:, :2] = 127, 0
    packed = pack_linear(PLAIN, normal(64, 64))
    layer = packed.view(linear_layout(64, 64))[0]
    layer["scales"] = layer["input_scales"] = 1
    weights = layer["weights"].reshape(4, 16, 16, 4).swapaxes(1, 2).reshape(64, 64).astype(int) - 128
    found = PackedLinear(packed, 64, 64)(PLAIN, (rotated @ hadamard(64) / 64).astype(np.float32))
    assert np.array_equal(found, rotated @ weights.T)


def test_a_second_term_keeps_what_one_huge_channel_would_drown():
    x, weight = normal(4, 128), normal(40, 128, seed=1)
    quiet = x.copy()
    x[:, 0], quiet[:, 0] = 3000, 0
    spike = x - quiet
    errors = []
    for terms in (False, True):
        layer = linear(PLAIN, weight, two_terms=terms)
        errors.append(relative_error(layer(x) - layer(spike), quiet @ weight.T))
    assert errors[1] < 0.1 < 1 < errors[0]


def test_a_large_gain_is_moved_into_the_weights():
    gain = np.where(np.arange(128) % 64 == 3, 300, 1).astype(np.float32)
    x, weight = normal(8, 128), normal(50, 128, seed=1) / gain
    assert relative_error(linear(PLAIN, weight, gain=gain)(x), (x * gain) @ weight.T) < 0.02


@pytest.mark.parametrize(("storage", "bound"), [(Storage.EIGHT_BITS, 0.02), (Storage.FOUR_BITS, 0.15)])
def test_samples_cut_the_error_on_inputs_like_them(storage, bound):
    """Activations are far more exact than the weights here, so what is left is the weights' error."""
    directions, weight = normal(12, 256, seed=1), normal(64, 256, seed=2)
    samples, alike, unlike = normal(41, 12, seed=3) @ directions, normal(9, 12) @ directions, normal(9, 256)
    nearest, guided = (
        linear(PLAIN, weight, samples=given, storage=storage, two_terms=True) for given in (None, samples)
    )
    assert (
        relative_error(guided(alike), alike @ weight.T) < relative_error(nearest(alike), alike @ weight.T) / 3
    )
    assert relative_error(guided(unlike), unlike @ weight.T) < bound


def test_rows_past_one_band_get_the_same_bits():
    layer, x = linear(kernels_named(NATIVE[0]), normal(64, 4096)), normal(200, 4096, seed=1)
    assert np.array_equal(layer(x), np.concatenate([layer(x[:50]), layer(x[50:100]), layer(x[100:])]))


def needs(*paths):
    """CI installs these, so there a missing one is a failure."""
    missing = [path for path in paths if not (shutil.which(path) or Path(path).exists())]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {missing}")


@needs("x86_64-linux-gnu-gcc", "/usr/include/simde")
def test_every_x86_kernel_under_the_sanitizers(tmp_path):
    """SIMDe emulates the VNNI instructions. gcc compiles, since zig has no address sanitizer."""
    library = tmp_path / "libsayso.so"
    gcc = [
        "gcc",
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "-fPIC",
        "-mavx2",
    ]
    gcc += ["-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-psabi", f"-I{build.SOURCE}"]
    vnni = sorted(build.SOURCE.glob("kernels/*vnni.c"))
    output_of(*gcc, f"-I{HERE / 'emulated'}", "-mno-avx", "-c", *vnni, cwd=tmp_path)
    sources = [build.SOURCE / name for name in ("forward.c", "pool.c", "kernels/plain.c", "kernels/avx2.c")]
    sources += [HERE / "emulated/cpu.c", *tmp_path.glob("*.o")]
    output_of(*gcc, f'-DSOURCE_DIGEST="{build.source_digest()}"', "-shared", *sources, "-lm", "-o", library)

    preload = output_of("gcc", "-print-file-name=libasan.so").strip()
    variables = os.environ | {"LD_PRELOAD": preload, "ASAN_OPTIONS": "detect_leaks=0", "SAYSO_KERNEL": ""}
    module = "tests.backends.native.kernel_checks"
    passed = output_of(sys.executable, "-m", module, library, tmp_path, env=variables, cwd=HERE.parents[2])
    assert passed.split() == [*reversed(build.KERNELS["x86_64"]), "plain"]


@needs("gcc", "qemu-aarch64", "/usr/aarch64-linux-gnu/lib")
def test_arm_under_qemu_computes_the_bits_of_plain_c_and_of_x86(tmp_path):
    """Every kernel that fuses multiplications with additions gives the same bits."""
    extra = [f"-I{build.SOURCE}", HERE / "compare_kernels.c"]
    target = "aarch64-linux-gnu.2.17"
    build.zig_cc(target, *extra, *build.compile_objects(tmp_path, target), output=(arm := tmp_path / "arm"))
    output_of("gcc", *extra, build.LIBRARY, "-o", host := tmp_path / "host")

    def results(*command):
        return dict(line.split(" ", 1) for line in output_of(*command).splitlines())

    qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"  # where Debian's libc6-arm64-cross puts the loader
    new, old = (results(*qemu, "-cpu", cpu, arm) for cpu in ("neoverse-n1", "cortex-a53"))
    assert (list(new), list(old)) == (["neon_dotprod", "plain"], ["plain"])
    assert new["neon_dotprod"] == new["plain"] == old["plain"] == results(host)[NATIVE[0]]
    assert np.isfinite(float.fromhex(new["plain"].split()[1]))


@pytest.mark.parametrize("home", [None, "a file"])
def test_it_compiles_for_a_user_with_no_home(home, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    if home:
        (tmp_path / home).touch()
        monkeypatch.setenv("HOME", str(tmp_path / home))
    build.zig_cc(build.host_target(), "-c", build.SOURCE / "cpu.c", output=tmp_path / "cpu.o")
    assert b"sayso_kernel" in (tmp_path / "cpu.o").read_bytes()


def test_a_kernel_that_this_cpu_lacks_is_refused():
    with refused("SAYSO_KERNEL is 'mmx'.*choose from .*plain"):
        kernels_named("mmx")


def test_a_missing_or_stale_library_is_refused(tmp_path):
    with refused("has not been built.*Install sayso again"):
        load_library(tmp_path / "libsayso.so")
    digest = build.source_digest().encode()
    (tmp_path / "libsayso.so").write_bytes(build.LIBRARY.read_bytes().replace(digest, digest[::-1]))
    with refused("built from other source.*Install sayso again"):
        load_library(tmp_path / "libsayso.so")
