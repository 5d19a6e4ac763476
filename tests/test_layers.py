"""Imports point down the table in docs/architecture.md."""

import ast
from importlib.util import resolve_name

from small import ROOT

LAYERS = [
    ["cli"],
    ["api"],
    ["workflows"],
    ["reports", "export", "timing"],
    ["engine"],
    ["inference"],
    ["evaluation", "checkpoint"],
    ["data", "modeling"],
    ["ops", "inputs", "pipeline"],
    ["config", "devices", "files", "processes", "pickles"],
    ["errors", "_started", "allocator"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def test_imports_point_down():
    edges = set()
    for path in (ROOT / "denet_d2").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and not parts[1].startswith("__"):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                if module.startswith("denet_d2."):
                    edges.add((parts[1], module.split(".")[1]))
    assert ("cli", "workflows") in edges
    assert not [(a, b) for a, b in edges if a != b and DEPTH[a] >= DEPTH[b]]
