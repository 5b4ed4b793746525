"""A YAML file or a mapping as a tree in which each entry knows its place.

No YAML value is constructed. Scalars stay text until their key says what they are, so that `1e3`
is a number, `010` is ten, and an array may be called `no`.
"""

import difflib
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from tuner.errors import TunerError

MOST_BYTES = 256 * 1024
MOST_DEPTH = 16
MOST_ALIASES = 200
#: Counted with every alias written out.
MOST_ENTRIES = 20_000

_PLAIN_TAGS = {f"tag:yaml.org,2002:{n}" for n in ("str", "int", "float", "bool", "seq", "map")}

T = TypeVar("T")


@dataclass(frozen=True)
class DocumentNode:
    #: Text, a list of entries, or a tuple of the keys and values of a mapping. None if left empty.
    content: "str | list[DocumentNode] | tuple[tuple[DocumentNode, DocumentNode], ...] | None"
    #: The file and line, or the keys that lead here.
    place: str
    is_quoted: bool = False

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.content, tuple)

    @property
    def is_null(self) -> bool:
        return not self.is_quoted and self.content in ("null", "Null", "NULL", "~")

    def fault(self, problem: str) -> TunerError:
        return TunerError(f"{self.place}: {problem}")

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self._expected("a single value")
        return self.content.strip()

    def read(self, parse: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parse(text)
        except TunerError as error:
            raise self.fault(str(error)) from None

    def word(self, what: str, valid: Collection[str]) -> str:
        """One of `valid`, in any letter case and with `-` or a space for `_`."""
        known = {spelling(name): name for name in valid}
        if (name := spelling(self.text())) not in known:
            raise self.fault(f"unknown {what} {self.text()!r:.60}. {suggestion(name, valid)}")
        return known[name]

    def items(self) -> list["DocumentNode"]:
        """A list. One item may stand without brackets."""
        if self.content is None:
            raise self._expected("a list")
        return self.content if isinstance(self.content, list) else [self]

    def pairs(self) -> tuple[tuple["DocumentNode", "DocumentNode"], ...]:
        if not isinstance(self.content, tuple):
            raise self._expected("lines of the form 'key: value'")
        return self.content

    def fields(self, valid: Collection[str]) -> dict[str, "DocumentNode"]:
        found: dict[str, DocumentNode] = {}
        for key, value in self.pairs():
            if (name := key.word("key", valid)) in found:
                raise key.fault(f"the key '{name}' is given twice. Remove one.")
            found[name] = value
        return found

    def _expected(self, wanted: str) -> TunerError:
        if self.content is None:
            return self.fault(
                f"expected {wanted}, but there is nothing. Is the file cut off? If not, remove "
                "the key."
            )
        other = "a mapping" if self.is_mapping else "a list"
        found = f"{self.content!r:.60}" if isinstance(self.content, str) else other
        return self.fault(f"expected {wanted}, not {found}.")


def spelling(name: str) -> str:
    return re.sub(r"[-\s]+", "_", unicodedata.normalize("NFKC", name).strip()).casefold()


def suggestion(name: str, valid: Iterable[str]) -> str:
    """The nearest valid name, and the others where none is near."""
    known = {spelling(each): each for each in valid}
    wanted = spelling(name)[:100]
    if near := difflib.get_close_matches(wanted, known, 1):
        return f"Did you mean '{known[near[0]]}'?"
    ranked = [known[each] for each in difflib.get_close_matches(wanted, known, 30, 0)]
    return f"Choose from, nearest first: {', '.join(ranked)}." if ranked else "There is none."


def from_file(path: Path) -> DocumentNode:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise TunerError(f"Cannot read the space {path}: {why}.") from None
    if len(content) > MOST_BYTES:
        raise TunerError(f"{path} is larger than {MOST_BYTES // 1024} KiB, the limit for a space.")
    try:
        root = _Composer(content, path).get_single_node()
    except yaml.reader.ReaderError as error:
        raise TunerError(
            f"{path} is not text in UTF-8, or in UTF-16 with a byte-order mark: {error.reason} at "
            f"position {error.position}. Save it as UTF-8."
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(path, error) from None
    if root is None:
        raise TunerError(f"{path} is empty. For a space that restricts nothing, write {{}}.")
    return _Tree(str(path)).of_node(root, 0)


def from_mapping(mapping: Mapping[str, Any]) -> DocumentNode:
    return _Tree("space").of_value(mapping, "space", 0)


def _not_yaml(path: Path, error: yaml.MarkedYAMLError) -> TunerError:
    problem = " ".join(filter(None, [error.context, error.problem]))
    mark, advice = error.problem_mark, ""
    if "stream end" in problem or "end of stream" in problem:
        mark, advice = error.context_mark or mark, " Is the file cut off?"
    elif "'\\t'" in problem:
        advice = " Indent with spaces."
    elif error.context_mark and mark and error.context_mark.line != mark.line:
        advice = f" That part starts on line {error.context_mark.line + 1}."
    line = f", line {mark.line + 1}" if mark else ""
    return TunerError(f"{path}{line}: not valid YAML: {problem:.200}.{advice}")


class _Composer(yaml.BaseLoader):
    """Stops at a tag or a limit without reading on."""

    def __init__(self, content: bytes, path: Path) -> None:
        super().__init__(content)
        # Text that was pasted from a web page has non-breaking spaces.
        self.buffer: str = self.buffer.replace("\N{NO-BREAK SPACE}", " ")
        self._path, self._depth, self._aliases, self._entries = path, 0, 0, 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        place = f"{self._path}, line {event.start_mark.line + 1}"
        self._aliases += isinstance(event, yaml.AliasEvent)
        self._entries += 1
        if self._aliases > MOST_ALIASES:
            raise TunerError(f"{place}: a space may have at most {MOST_ALIASES} aliases.")
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
            raise TunerError(f"{place}: a space holds plain values, not the tag {tag!r:.80}.")
        _check_size(place, self._depth, self._entries)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


def _check_size(place: str, depth: int, entries: int) -> None:
    if depth > MOST_DEPTH:
        raise TunerError(f"{place}: a space may be nested at most {MOST_DEPTH} levels deep.")
    if entries > MOST_ENTRIES:
        raise TunerError(
            f"{place}: a space may have at most {MOST_ENTRIES:,} entries, with aliases written out."
        )


class _Tree:
    def __init__(self, name: str) -> None:
        self._name, self._entries = name, 0

    def _count(self, place: str, depth: int) -> None:
        self._entries += 1
        _check_size(place, depth, self._entries)

    def of_node(self, node: yaml.Node, depth: int) -> DocumentNode:
        place = f"{self._name}, line {node.start_mark.line + 1}"
        self._count(place, depth)
        if isinstance(node, yaml.ScalarNode):
            return DocumentNode(
                node.value if node.value or node.style else None, place, bool(node.style)
            )
        if isinstance(node, yaml.SequenceNode):
            return DocumentNode([self.of_node(item, depth + 1) for item in node.value], place)
        pairs = ((self.of_node(k, depth + 1), self.of_node(v, depth + 1)) for k, v in node.value)
        return DocumentNode(tuple(pairs), place)

    def of_value(self, value: Any, place: str, depth: int) -> DocumentNode:
        self._count(place, depth)
        if isinstance(value, Mapping):
            pairs = (
                (
                    DocumentNode(str(key), place),
                    self.of_value(item, f"{place}[{key!r:.40}]", depth + 1),
                )
                for key, item in value.items()
            )
            return DocumentNode(tuple(pairs), place)
        if isinstance(value, list | tuple | range) or np.ndim(value) > 0:
            items = [self.of_value(v, f"{place}[{i}]", depth + 1) for i, v in enumerate(value)]
            return DocumentNode(items, place)
        if value is None:
            return DocumentNode("null", place)
        if isinstance(value, str | os.PathLike | int | float | np.generic):
            return DocumentNode(str(value), place, isinstance(value, str))
        raise TunerError(f"{place}: a space holds plain values, not a {type(value).__name__}.")
