"""A name in the package means one thing."""

import ast
import collections
from pathlib import Path

import tuner


def test_no_two_classes_share_a_name():
    names = collections.Counter(
        node.name
        for file in Path(tuner.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    assert names["Report"] == 1
    assert [name for name, count in names.items() if count > 1] == []
