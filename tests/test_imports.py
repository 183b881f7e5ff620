"""What importing costs, and that no two modules need each other. `make lint` checks the packages' order."""

import graphlib
import subprocess
import sys

import grimp
import pytest


def modules_after(code):
    script = f"import sys\n{code}\nprint(*(name for name in sys.modules if name.startswith('sayso')))"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()


def test_importing_sayso_is_light():
    assert len(modules_after("import sayso")) <= 60


def test_the_documented_packages_work_after_importing_sayso():
    names = "tables.open_table", "export.export", "sql.Checker", "label.Labeller", "runtime.check_runtime"
    assert "sayso.sql" in modules_after("import sayso\n" + "\n".join(f"sayso.{name}" for name in names))


def test_every_public_name_exists_and_no_other():
    import sayso

    assert all(getattr(sayso, name).__name__.endswith(name) for name in sayso.__all__)
    with pytest.raises(AttributeError, match="no attribute 'laod'"):
        _ = sayso.laod


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("sayso", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # a circle raises, with its modules
    assert order.index("sayso.errors") < order.index("sayso.model")
