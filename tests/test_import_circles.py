from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too. `Model.fit` is the one exception."""
    graph = grimp.build_graph("spark_rec", cache_dir=None)
    graph.remove_import(importer="spark_rec.models.base", imported="spark_rec.api")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A circle raises a CycleError that lists its modules.
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("spark_rec.models.base") < order.index("spark_rec.api")
