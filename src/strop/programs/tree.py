"""Paths through a program: `"respond"`, `"steps.0"`, `"experts.billing.respond"`."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from strop.runtime.errors import ConfigError, suggest

N = TypeVar("N", bound="Node")

UNKNOWN = "?"
"""The step to a module that was called, but that no field holds."""


class Node:
    """A dataclass whose fields may hold nodes, alone or in lists, tuples and dicts."""

    __updated__: frozenset[str] = frozenset()
    """The fields that `update` has set, in this node or in those that it was made from."""

    @cached_property
    def __paths__(self) -> dict[int, str]:
        """Where each node below is, by identity. A direct child wins over a deeper twin."""
        nodes = [*list(walk(self))[1:], *_children(self)]
        return {id(node): path for path, node in nodes}


class Parts:
    """Nodes by name, for a field that is to read as something other than a dict of them."""

    def __init__(self, nodes: dict[str, Any]) -> None:
        self.nodes = nodes


def fields_of(node: Any) -> dict[str, Any]:
    return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}


def join(*steps: str) -> str:
    return ".".join(filter(None, steps))


def walk(node: Node, path: str = "") -> Iterator[tuple[str, Any]]:
    yield path, node
    for step, child in _children(node):
        yield from walk(child, join(path, step))


def path_from(caller: Node | None, path: str, called: Node) -> str:
    """The path of a node that is called by the node at `path`."""
    if caller is None or caller is called:
        return path
    return join(path, caller.__paths__.get(id(called), UNKNOWN))


def update(root: N, changes: Mapping[str, Any]) -> N:
    """A copy of the tree with new values at these `path.field` addresses."""
    nodes = dict(walk(root))
    known = {join(path, name) for path, node in nodes.items() for name in fields_of(node)}
    known |= nodes.keys() - {""}
    changes = {address.removeprefix("."): value for address, value in changes.items()}
    for address, value in list(changes.items()):
        if isinstance(value, str) and address in nodes and join(address, "instructions") in known:
            changes[join(address, "instructions")] = changes.pop(address)
        if address not in known:
            tunable = [each for each in sorted(known) if each.endswith(("instructions", "demos"))]
            hint = suggest(address, known) or f" It has: {', '.join(tunable or sorted(known))}."
            raise ConfigError(f"The program has no {address!r}.{hint}")

    def rebuild(path: str, node: Any) -> Any:
        node = changes.get(path, node)
        changed = {}
        for name, old in fields_of(node).items():
            new = _map_nodes(changes.get(join(path, name), old), join(path, name), rebuild)
            if new is not old:
                changed[name] = new
        if not changed:
            return node
        updated = dataclasses.replace(node, **changed)
        vars(updated)["__updated__"] = node.__updated__ | changed.keys()
        return updated

    rebuilt: N = rebuild("", root)
    return rebuilt


def separate_twins(node: Node) -> None:
    """Copy any child held twice, so that a call can be traced to the one path it came by."""
    seen: set[int] = set()

    def distinct(path: str, child: Node) -> Node:
        child = copy.copy(child) if id(child) in seen else child
        seen.add(id(child))
        return child

    for name, value in fields_of(node).items():
        vars(node)[name] = _map_nodes(value, name, distinct)


def _children(node: Node) -> list[tuple[str, Node]]:
    found = []

    def collect(path: str, child: Node) -> Node:
        found.append((path, child))
        return child

    for name, value in fields_of(node).items():
        _map_nodes(value, name, collect)
    return found


def _map_nodes(value: Any, path: str, change: Callable[[str, Any], Any]) -> Any:
    """`value` with `change` applied to the nodes in it; the same object if none changed."""
    if isinstance(value, Node):
        return change(path, value)
    if isinstance(value, Parts):
        nodes = _map_nodes(value.nodes, path, change)
        return value if nodes is value.nodes else type(value)(nodes)
    if type(value) not in (list, tuple, dict):
        return value
    changed = {
        key: new
        for key, old in (value.items() if isinstance(value, dict) else enumerate(value))
        if isinstance(old, Node | list | tuple | dict)
        and (new := _map_nodes(old, f"{path}.{key}", change)) is not old
    }
    if not changed:
        return value
    if isinstance(value, dict):
        return value | changed
    return type(value)(changed.get(index, old) for index, old in enumerate(value))
