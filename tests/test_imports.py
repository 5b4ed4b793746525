"""The public names load when they are used, and no imports form a circle."""

import subprocess
import sys

import grimp
import networkx

import tuner


def test_help_imports_neither_dace_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "tuner.cli", "run", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"dace", "numpy"}


def test_every_public_name_loads():
    assert all(callable(getattr(tuner, name)) for name in tuner.__all__)
    assert not hasattr(tuner, "misspelt")


def test_no_module_imports_itself_through_others():
    """Imports inside functions and those for types count too."""
    graph = grimp.build_graph("tuner", cache_dir=None)
    imports = networkx.DiGraph(
        {name: list(graph.find_modules_directly_imported_by(name)) for name in graph.modules}
    )
    assert imports.has_edge("tuner.cli.run", "tuner.api.tune")
    assert [each for each in networkx.strongly_connected_components(imports) if len(each) > 1] == []
