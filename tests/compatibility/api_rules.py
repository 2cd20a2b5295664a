"""The text of a snapshot, and the ways in which its entries may grow.

A snapshot has a line for each entry: `KIND NAME: item; item`. As a dictionary, it maps `KIND NAME` to the items.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def to_text(entries):
    return "".join(f"{key}: {'; '.join(items)}\n" if items else f"{key}\n" for key, items in sorted(entries.items()))


def from_text(text):
    lines = (line.partition(": ") for line in text.splitlines())
    return {key: items.split("; ") if items else [] for key, _, items in lines}


def flags(operand):
    return operand.split()[1:]


def fault_of_lists(inputs):
    """A call's tensors are matched to the inputs by their number alone, in `OpRecord::input_at`."""
    places = [place for place, operand in enumerate(inputs) if "list" in flags(operand)]
    if not places:
        return None
    trailing = inputs[places[-1] + 1 :]
    if places[-1] - places[0] >= len(places) or any("optional" not in flags(operand) for operand in trailing):
        return "lists must be adjacent, and only optional inputs may follow them"
    if len(trailing) >= len(places):
        return "fewer inputs must follow the lists than there are lists"
    source = (ROOT / "src/core/record.cpp").read_text(encoding="utf-8")
    if len(trailing) > int(re.search(r"most_trailing_inputs = (\d+)", source)[1]):
        return "so many inputs after the lists need a larger most_trailing_inputs in src/core/record.cpp"
    return None


def fault_of_inputs(_old, added):
    if any("optional" not in flags(operand) or "list" in flags(operand) for operand in added):
        return "a new input must be optional, and not a list"
    return None


def fault_of_outputs(old, added):
    if any("list" in flags(operand) for operand in old) or any("optional" not in flags(operand) for operand in added):
        return "a new output must be optional, and cannot follow a list"
    return None


def fault_of_members(_old, added):
    return None if all(re.search(r"[={]", member) for member in added) else "a new member needs a default"


def no_fault(_old, _added):
    return None


# The kinds that may gain items at their end. All others are fixed, but for `def`.
GROWTH = {
    "inputs": fault_of_inputs,
    "outputs": fault_of_outputs,
    "options": no_fault,
    "choices": no_fault,
    "enum": no_fault,
    "growing-struct": fault_of_members,
    # Its items are the parameters that have defaults. The others are part of its name.
    "function": no_fault,
}


def fault_of_signature(old, new):
    def split(parameters):
        end = next((place for place, name in enumerate(parameters) if name.startswith("*")), len(parameters))
        return parameters[:end], set(parameters[end:]) - {"*"}

    (old_positions, old_keywords), (positions, keywords) = split(old), split(new)
    if positions[: len(old_positions)] != old_positions or not old_keywords <= keywords:
        return "a parameter was removed, changed or moved"
    appended = positions[len(old_positions) :]
    if appended and any(re.match(r"\*\w", name) for name in old_keywords):
        return "a new parameter would take the first of the variable arguments"
    if any("=" not in name and not name.startswith("*") for name in [*appended, *keywords - old_keywords]):
        return "a new parameter needs a default"
    return None


def fault_of_change(kind, old, new):
    if new == old:
        return None
    if kind == "def":
        return fault_of_signature(old, new)
    if new[: len(old)] != old:
        return "something was removed, changed or moved"
    return GROWTH[kind](old, new[len(old) :]) if kind in GROWTH else "it cannot grow"


def breaks(recorded, current):
    """A message for each difference that is not a true addition."""
    messages = [f"{key}: it is gone" for key in recorded if key not in current]
    for key, items in current.items():
        if (
            key.endswith("= 0")
            and key not in recorded
            and f"class {re.match(r'function ([^(]*)::', key)[1]}" in recorded
        ):
            messages.append(f"{key}: users' subclasses do not override it")
        kind, old = key.split()[0], recorded.get(key, items)
        if fault := fault_of_change(kind, old, items) or (kind == "inputs" and fault_of_lists(items)):
            messages.append(f"{key}: {fault}\n    was: {'; '.join(old)}\n    now: {'; '.join(items)}")
    return messages
