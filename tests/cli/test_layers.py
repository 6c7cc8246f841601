import importlib

import grimp


def test_other_packages_import_only_what_the_nodes_subpackages_list():
    graph = grimp.build_graph("geoat_edge", "geoat_hub", "geoat_train", "geoat_export", cache_dir=None)
    used = {
        tuple(imported.split(".")[1:3])
        for module in graph.modules
        if not module.startswith("geoat_edge")
        for imported in graph.find_modules_directly_imported_by(module)
        if imported.startswith("geoat_edge.") and imported.count(".") > 1
    }
    listed = {
        (package, name)
        for package in {package for package, _ in used}
        for name in getattr(importlib.import_module(f"geoat_edge.{package}"), "__all__", ())
    }
    assert used == listed
