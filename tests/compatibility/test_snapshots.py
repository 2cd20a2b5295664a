"""The interface is what its snapshots say, and the checker tells an addition from a break."""

import types
from typing import NamedTuple

import pytest
from api_headers import Declarations
from api_python import module_entries
from api_rules import breaks, from_text
from api_snapshots import PARTS, MissingError, compare, file_of, record


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)
def test_nothing_differs_from_the_snapshot(part):
    try:
        faults, added = compare(file_of(part), part())
    except MissingError as reason:
        pytest.skip(str(reason))
    if faults:
        pytest.fail(faults, pytrace=False)
    if added:
        pytest.fail("\n  ".join(["These are new. To keep them for good, run scripts/generate.", *added]), pytrace=False)


def test_an_addition_is_recorded_and_a_break_is_not(tmp_path):
    file = tmp_path / "ops.txt"
    file.write_text("choices a.mode: x\n")
    grown = {"choices a.mode": ["x", "y"], "onnx Abs": []}
    assert compare(file, grown) == ("", list(grown))
    assert record(file, grown) == ""
    assert compare(file, grown) == ("", [])
    assert "onnx Abs: it is gone" in record(file, {"choices a.mode": ["x", "y", "z"]})
    assert from_text(file.read_text()) == grown


def expect_verdict(read, source, old, new, fault):
    """With `old` replaced by `new`, the entries differ, and `fault` is in the one message, or there is none."""
    assert old in source
    before, after = read(source), read(source.replace(old, new))
    assert before != after
    messages = breaks(before, after)
    assert any(fault in message for message in messages) if fault else messages == []


CHANGED = "removed, changed or moved"

OPS = """inputs conv: input; weight; bias optional
outputs conv: output
options conv: groups integer = 1; border choice = 'zeros'
choices conv.border: zeros; reflect
inputs concat: inputs list
outputs split: parts list
inputs step: rate; a list; b list; c list; d list; state optional
file client.c: 01ab
"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("bias optional", "bias optional; scale optional", None),
        ("conv: output", "conv: output; indices optional", None),
        ("'zeros'", "'zeros'; flip boolean = False", None),
        ("reflect", "reflect; circular", None),
        ("state optional", "state optional; skip optional", None),
        ("file", "inputs relu: input\nfile", None),
        ("inputs concat: inputs list\n", "", "gone"),
        ("; bias optional", "", CHANGED),
        ("bias optional", "bias", CHANGED),
        ("input; weight", "weight; input", CHANGED),
        ("groups integer = 1", "groups integer = 2", CHANGED),
        ("groups integer", "groups integers", CHANGED),
        ("groups integer = 1", "groups integer = 1; flip boolean = False", CHANGED),
        ("zeros; reflect", "zeros; circular; reflect", CHANGED),
        ("rate; a", "rate; decay optional; a", CHANGED),
        ("01ab", "01ac", CHANGED),
        ("bias optional", "bias optional; scale", "must be optional"),
        ("bias optional", "bias optional; more optional list", "not a list"),
        ("conv: output", "conv: output; indices", "must be optional"),
        ("parts list", "parts list; sizes optional", "cannot follow a list"),
        ("inputs list", "inputs list; weights optional", "fewer inputs must follow"),
        ("state optional", "state optional; skip optional; more optional", "most_trailing_inputs"),
        ("file", "inputs new: a list; b; c list\nfile", "must be adjacent"),
    ],
)
def test_the_verdict_on_a_change_to_an_op(old, new, fault):
    expect_verdict(from_text, OPS, old, new, fault)


HEADER = """
extern "C" {
typedef int32_t rv_status;
typedef bool (*rv_cancel)(void* context);
typedef struct { int32_t low; int32_t high; } rv_pair;
struct rv_range { int64_t start; int64_t stop; };
enum { RV_F32 = 1, RV_F64 };
RANVIER_API rv_status rv_count(const rv_op* op, size_t* count);
}
namespace ranvier {
enum class Border { zeros, reflect };
struct Conv {
  static constexpr std::string_view op_name = "conv";
  Dims stride = 1;
  Dims padding{};
};
struct NormGradients {
  Tensor input;
};
inline Tensor conv(const Tensor& x, const Conv& options = {}) { return x.rank() < 3 ? x : call(options, {x})[0]; }
class Module {
 public:
  explicit Module(int size) : sizes_{size}, count_(1) {}
  int size() const;
 private:
  int count_;
};
}
"""


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("RV_F64", "RV_F64, RV_F16", None),
        ("reflect", "reflect, circular", None),
        ("padding{};", "padding{};\nbool flip = false;", None),
        ("options = {}", "options = {}, int more = 0", None),
        ("int size() const;", "int size() const;\nint size(int axis) const;", None),
        ("RV_F64", "RV_F16, RV_F64", CHANGED),
        ("int32_t rv_status", "int64_t rv_status", CHANGED),
        ("void* context", "void* context, int step", "cannot grow"),
        ("int32_t high;", "int32_t high; int32_t step;", CHANGED),
        ("int64_t stop;", "int64_t stop; int64_t step;", "cannot grow"),
        ("size_t* count", "int* count", "gone"),
        ("size_t* count", "size_t* count, int flags", "gone"),
        ("rv_status rv_count", "void rv_count", CHANGED),
        ("zeros, reflect", "reflect, zeros", CHANGED),
        ("stride = 1", "stride = 2", CHANGED),
        ("stride = 1;", "stride = 1;\nbool flip = false;", CHANGED),
        ("padding{};", "padding{};\nbool flip;", "needs a default"),
        ("Tensor input;", "Tensor input;\nTensor bias{};", "cannot grow"),
        ("const Conv& options", "int more = 0, const Conv& options", CHANGED),
        ("int size() const;\n private:", "private:\nint size() const;", "gone"),
        ("int size() const;", "int size() const;\nvirtual void reset() = 0;", "subclasses"),
    ],
)
def test_the_verdict_on_a_change_to_a_header(old, new, fault):
    expect_verdict(lambda source: Declarations(source).entries, HEADER, old, new, fault)


def test_a_header_may_change_its_insides():
    changed = HEADER.replace("count_", "total_").replace("int size)", "int length)").replace("< 3", "< 4")
    assert Declarations(changed).entries == Declarations(HEADER).entries


MODULE = """
def conv(input, weight, bias=None, *, stride=1, out=None): ...
def view(*shape): ...
class Contents(NamedTuple):
    tensors: dict
class Failure(ValueError): ...
class _Base:
    def state(self): ...
class Layer(_Base):
    def __len__(self): ...
    size = property(len, print)
"""


def entries_of_module(source):
    module = types.ModuleType("sample")
    exec(source, {"NamedTuple": NamedTuple, "__name__": "sample"}, vars(module))
    return module_entries([module])


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("bias=None", "bias=None, scale=None", None),
        ("stride=1", "stride=1, flip=False", None),
        ("def view", "def relu(x): ...\ndef view", None),
        ("def view", "def _view", "gone"),
        ("weight", "kernel", CHANGED),
        ("input, weight", "weight, input", CHANGED),
        ("stride=1", "stride=2", CHANGED),
        ("bias=None, *", "*, bias=None", CHANGED),
        ("weight,", "weight, /,", CHANGED),
        ("bias=None", "scale=None, bias=None", CHANGED),
        ("stride=1", "stride=1, flip", "needs a default"),
        ("*shape", "first=1, *shape", "variable arguments"),
        ("tensors: dict", "tensors: dict\n    text: str = ''", "cannot grow"),
        ("ValueError", "Exception", "gone"),
        ("Layer(_Base)", "Layer", "gone"),
        ("__len__", "_length", "gone"),
        ("len, print", "len", "gone"),
    ],
)
def test_the_verdict_on_a_change_to_a_module(old, new, fault):
    expect_verdict(entries_of_module, MODULE, old, new, fault)
