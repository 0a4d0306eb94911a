"""The shape of the code itself."""

from graphlib import TopologicalSorter

import grimp

PACKAGES = ("shotpick", "shotpick_training", "shotpick_service", "shotpick_cli")


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those only for types, count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len([*TopologicalSorter(imports).static_order()]) == len(imports) > 200
