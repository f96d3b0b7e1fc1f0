"""Source text from tree-sitter's nodes, in a form that no formatter or comment changes."""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node


def spell(node: Node | None, leave_out: Callable[[Node], bool] = lambda _: False) -> str:
    def tokens(node: Node) -> Iterator[str]:
        if not node.type.endswith("comment") and not leave_out(node):
            if not node.children or node.type.endswith("literal"):
                yield (node.text or b"").decode()
            else:
                for child in node.children:
                    yield from tokens(child)

    text = " ".join(tokens(node)) if node else ""
    text = re.sub(r"(?<=[(\[<&'.]) | (?=[)\](\[<>,;.])| ?(::) ?", r"\1", text)
    return re.sub(r",(?=[)>]| }|$)|;$", "", text)


def field(node: Node, name: str) -> str:
    return spell(node.child_by_field_name(name))


def is_field(node: Node, name: str) -> bool:
    return node.parent is not None and node.parent.child_by_field_name(name) == node
