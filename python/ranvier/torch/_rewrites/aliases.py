"""Removes nodes that only give a tensor a second name, so that patterns show and nothing is saved twice."""

from torch.fx import Graph, Node

from ranvier.torch._nodes import aten, is_left, outputs_of, root_of, same_layout, value_of


def remove_aliases(graph: Graph) -> None:
    outputs = {output for output in outputs_of(graph) if isinstance(output, Node)}
    # A caller can tell whether these share memory with anything.
    shown = set(map(root_of, outputs))
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)  # Tracing has checked it.
        elif node.target is aten.copy_.default:
            node.replace_all_uses_with(node.args[0])
            _write_directly(node)
        elif node not in outputs and not is_left(node) and _is_alias(node, shown):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _write_directly(write: Node) -> None:
    """`x.copy_(y)` arrives as a copy of y that is then written to x. If y is an input, it may change in between."""
    copy = write.args[1]
    if copy.target is aten.copy.default and not is_left(copy) and len(copy.users) == 1:
        source = copy.args[1]
        is_computed = isinstance(source, Node) and root_of(source).op == "call_function"
        if is_computed and same_layout(value_of(source), value_of(copy)):
            write.update_arg(1, source)


def _is_alias(node: Node, shown: set[Node]) -> bool:
    if node.target in (aten.detach.default, aten.alias.default):
        return True
    if node.target is not aten.clone.default or node in shown:
        return False
    source = node.args[0]
    # The caller may write to an input or an output before the backward pass reads its clone.
    private = root_of(source).op == "call_function" and root_of(source) not in shown
    # `as_strided` counts from the start of the memory.
    return private and root_of(source) is source and same_layout(value_of(node), value_of(source))
