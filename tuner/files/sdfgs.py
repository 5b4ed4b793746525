"""SDFGs in files. `SDFG.from_file` is not used, as it unpickles whatever is not JSON."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

import dace
from dace import SDFG, InterstateEdge, nodes
from dace.sdfg.analysis.cfg import back_edges
from dace.sdfg.dealias import convert_legacy_nested_sdfgs
from dace.transformation.passes.simplification.control_flow_raising import ControlFlowRaising

from tuner import dace_quirks
from tuner.errors import TunerError, describe
from tuner.files import limits
from tuner.files.compression import decompressed


def read(path: Path) -> SDFG:
    """The SDFG in a file of DaCe 1.x or 2, compressed or not, whatever its name."""
    document = _parse(path, _content(path))
    if document.get("type") != "SDFG":
        hint = " It looks like a report." if "format_version" in document else ""
        raise TunerError(f"{path} is JSON, but not an SDFG.{hint}")
    version = str(document.get("dace_version", "0"))
    strict = dace_quirks.setting("testing", "deserialize_exception", value="true")
    try:
        with dace_quirks.quiet(), strict:
            sdfg = SDFG.from_json(document)
            if version.partition(".")[0] in ("0", "1"):
                _separate_assignments(sdfg)
                ControlFlowRaising().apply_pass(sdfg, {})
                convert_legacy_nested_sdfgs(sdfg)
    except Exception as error:
        origin = "" if version in ("0", dace.__version__) else f", saved by DaCe {version:.20}"
        raise TunerError(
            f"DaCe {dace.__version__} cannot load {path}{origin}: {describe(error):.300}"
        ) from None
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, nodes.UnregisteredLibraryNode):
            raise TunerError(
                f"{path} has the library node '{node.label}', whose package is not installed."
            )
    return sdfg


def _separate_assignments(sdfg: SDFG) -> None:
    """`ControlFlowRaising` drops the assignments of an edge from a branch's guard to its join."""
    for graph in list(sdfg.all_control_flow_regions(recursive=True)):
        shortcuts = [
            edge
            for edge in graph.edges()
            if edge.data.assignments
            and graph.out_degree(edge.src) > 1
            and graph.in_degree(edge.dst) > 1
        ]
        backward = back_edges(graph) if shortcuts else []
        for edge in (edge for edge in shortcuts if edge not in backward):
            # The order of a guard's edges is the order in which their conditions are tested.
            arm, leaving = graph.add_state("assign"), graph.out_edges(edge.src)
            graph.add_edge(arm, edge.dst, InterstateEdge(assignments=edge.data.assignments))
            edge.data.assignments = {}
            for each in leaving:
                graph.remove_edge(each)
                graph.add_edge(each.src, arm if each.data is edge.data else each.dst, each.data)


def content(sdfg: SDFG, *, compressed: bool) -> bytes:
    """What `sdfg.save` would write."""
    with dace_quirks.quiet():
        text = dace.serialize.dumps(sdfg.to_json(hash=True)).encode()
    return gzip.compress(text, mtime=0) if compressed else text


def _content(path: Path) -> bytes:
    try:
        with decompressed(path) as file:
            is_small = path.stat().st_size <= limits.PROGRAM_BYTES
            data = file.read(limits.PROGRAM_BYTES + 1) if is_small else b""
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TunerError(f"{path} is cut off or damaged: {error}.") from None
    except OSError as error:
        raise TunerError(f"Cannot read {path}: {error.strerror}.") from None
    if not is_small or len(data) > limits.PROGRAM_BYTES:
        most = limits.in_words(limits.PROGRAM_BYTES)
        raise TunerError(f"{path} holds more than {most}, the limit for an SDFG.")
    if not data:
        raise TunerError(f"{path} is empty.")
    return data


def _parse(path: Path, data: bytes) -> dict[str, Any]:
    too_deep = TunerError(f"{path} is nested more than {limits.PROGRAM_DEPTH} levels deep.")
    try:
        document = json.loads(data, object_hook=_without_history)
    except ValueError as error:
        raise TunerError(
            f"{path} is not an SDFG, or is cut off or damaged: {error}. Give a .sdfg, a .sdfgz or "
            "file.py:function. If it is a pickle, which is never loaded, save it as JSON."
        ) from None
    except RecursionError:
        raise too_deep from None
    level = [document]
    for _ in range(limits.PROGRAM_DEPTH):
        inner = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        level = [value for value in inner if isinstance(value, dict | list)]
        if not level:
            return document if isinstance(document, dict) else {}
    raise too_deep


def _without_history(element: dict[str, Any]) -> dict[str, Any]:
    """The history holds a second SDFG, and names transformations that DaCe may have dropped."""
    if element.get("type") == "SDFG" and isinstance(element.get("attributes"), dict):
        for name in ("orig_sdfg", "transformation_hist"):
            element["attributes"].pop(name, None)
    return element
