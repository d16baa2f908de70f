"""Fail if files of the package import each other in a circle, even for type checking alone."""

import graphlib
import sys

import grimp

graph = grimp.build_graph("mlxgp_pymc", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    graphlib.TopologicalSorter(imports).prepare()
except graphlib.CycleError as error:
    sys.exit("These files import each other in a circle:\n" + "\n".join(reversed(error.args[1])))
print(f"No import circle among {len(imports)} files.")
