"""Fails if any modules of `metering` import each other in a cycle, also inside a function or only for type checking."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("metering", cache_dir=None)
try:
    TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules}).prepare()
except CycleError as error:
    sys.exit("These modules import each other in a cycle: " + " -> ".join(reversed(error.args[1])))
