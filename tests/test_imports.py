"""The shape of the code itself."""

import sys
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

PACKAGES = ("shotpick", "shotpick_training", "shotpick_service", "shotpick_cli")


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those only for types, count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) == len(imports) > 200


def test_no_script_hides_an_installed_module():
    """Python looks in a script's own folder first."""
    folders = ("benchmarks", "docs", "examples", "tests", "tests/*")
    repo = Path(__file__).parents[1]
    scripts = {path.stem for folder in folders for path in repo.glob(f"{folder}/[!_]*.py")}
    helpers = {path.stem for path in repo.glob("tests/support/*.py")}  # These are in a package.
    installed = {*packages_distributions(), *sys.stdlib_module_names}
    assert "publish" in scripts
    assert (scripts - helpers) & installed == set()
