"""import-linter holds the order of the folders, and this that of the modules within them."""

import graphlib

import grimp


def test_no_modules_import_each_other():
    """An import inside a function or under TYPE_CHECKING counts too."""
    graph = grimp.build_graph("roost", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "roost.formats.classad.core" in imports["roost.formats.classad.compiler"]
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
