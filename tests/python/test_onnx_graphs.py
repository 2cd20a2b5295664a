"""Whole graphs against ONNX Runtime: open sizes, control flow, sequences, functions and old opsets."""

import numpy as np
import pytest
from onnx_text import agree, floats, ints, parse, session

SIZES = [[floats(2, 3, 8)], [floats(1, 1, 8)], [floats(3, 7, 8)]]
NUMBERS = {
    **{name: ints(value) for name, value in {"zero": 0, "one": 1, "two": 2, "three": 3, "minus": -1}.items()},
    **{f"l{value}".replace("-", "m"): ints([value]) for value in (-3, -2, -1, 0, 1, 2, 3, 4)},
    "last": ints([2**63 - 1]),
    "first": ints([-(2**63)]),
}


def on_open_sizes(nodes, opset=18, **initializers):
    """`x` is [b,t,8]. The shape is `s`, and its open sizes are `b` and `t`, or as lists `lb` and `lt`."""
    start = "s = Shape(x)  b = Gather(s, zero)  t = Gather(s, one)  lb = Gather(s, l0)  lt = Gather(s, l1)"
    return parse(f"g (float[B,T,8] x) => (y) {{ {start}  {nodes} }}", opset, **NUMBERS, **initializers)


# Each gives a view of the input.
VIEWS = {
    "heads": "n = Concat<axis=0>(lb, lt, l2, l4)  h = Reshape(x, n)  y = Transpose<perm=[0,2,1,3]>(h)",
    "rows": "r = Mul(b, t)  lr = Unsqueeze(r, l0)  n = Concat<axis=0>(lr, lm1)  y = Reshape(x, n)",
    "copied sizes": "n = Concat<axis=0>(l0, l0, lm1, l2)  y = Reshape(x, n)",
    "product": "p = Slice(s, l1, last)  q = ReduceProd(p)  n = Concat<axis=0>(lb, q)  y = Reshape(x, n)",
    "through i32": "i = Cast<to=6>(s)  f = Cast<to=1>(i)  p = Slice(f, l0, l2)  q = Cast<to=7>(p)"
    "  n = Concat<axis=0>(q, l4, l2)  y = Reshape(x, n)",
    "expand": "n = Concat<axis=0>(l3, lb, lm1, lm1)  k = Shape(n)  o = ConstantOfShape<value=int64[1] {1}>(k)"
    "  m = Mul(o, minus)  e = Equal(n, m)  w = Where(e, o, n)  y = Expand(x, w)",
    "half": "p = Add(lt, l1)  h = Div(p, l2)  y = Slice(x, l0, h, l1)",
    "negative quotient": "d = Sub(l2, lt)  h = Div(d, l2)  y = Slice(x, h, last, l1)",
    "remainder": "r = Mod(lt, l3)  y = Slice(x, r, last, l1)",
    "choice": "c = Less(lb, lt)  w = Where(c, lb, l1)  y = Slice(x, l0, w, l1)",
    "last token": "i = Sub(t, one)  y = Gather<axis=1>(x, i)",
    "backwards": "y = Slice(x, lm3, first, l1, lm2)",
    "backwards to the greatest integer": "y = Slice(x, lm1, last, l1, lm1)",
    "split": "r = Sub(lt, l1)  n = Concat<axis=0>(l1, r)  z, y = Split<axis=1>(x, n)",
    "flatten": "y = Flatten<axis=2>(x)",
}


@pytest.mark.parametrize("name", VIEWS)
def test_shape_arithmetic_leaves_nothing_to_run(name):
    text = agree(on_open_sizes(VIEWS[name]), *SIZES)
    for op in ("host", "concat", "add", "subtract", "multiply", "divide", "cast", "where", "index_select"):
        assert f"{op}(" not in text and f"{op} " not in text


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Identity(s)",
        "y = Size(x)",
        "y = Greater(s, two)",
        "y = Range(b, t, one)",
        "y = Range(t, minus, minus)",
        "f = Cast<to=1>(t)  r = Sqrt(f)  y = Div(x, r)",
        "n = Concat<axis=0>(lt, lt)  y = ConstantOfShape<value=float[1] {2.5}>(n)",
        "n = Concat<axis=0>(lt, l1, l2)  y = Tile(x, n)",
        "n = Concat<axis=0>(l0, lb, lm1, l0, lt, l2)  y = Pad(x, n)",
        'r = Sub(lt, l1)  n = Concat<axis=0>(l0, r, l0, l0, l0, lm2)  y = Pad<mode="reflect">(x, n)',
        "n = Concat<axis=0>(l2, l4, lt)  y = CenterCropPad(x, n)",
        "i = Concat<axis=0>(lm1, l0)  y = Gather<axis=1>(x, i)",
        "y = ArgMax<axis=1, select_last_index=1>(x)",
        "y = Hardmax<axis=1>(x)",
        "z, y = Split<axis=2, num_outputs=2>(x)",
    ],
)
def test_ops_take_open_sizes_without_a_host_node(nodes):
    assert "host" not in agree(on_open_sizes(nodes), *SIZES)


@pytest.mark.parametrize(
    "nodes",
    [
        "f = Cast<to=1>(lt)  r = Sqrt(f)  n = Cast<to=7>(r)  y = Slice(x, l0, n, l1)",
        "c = Less(lb, lt)  w = Where(c, lm1, lb)  n = Concat<axis=0>(w, lt, l2, l4)  y = Reshape(x, n)",
        "q = Squeeze(x)  r = Relu(q)  n = Shape(r)  y = Reshape(r, n)",
        "m = ArgMax<keepdims=0, axis=2>(x)  k = ReduceMax<keepdims=0>(m)  y = Range(zero, k, one)",
        "m = ArgMin<axis=2>(x)  k = ReduceMin(m)  n = Reshape(k, l1)  e = Slice(x, n, n, l1)  y = ReduceMax(e, l1)",
    ],
)
def test_what_needs_data_is_left_for_the_run(nodes):
    assert "host" in agree(on_open_sizes(nodes), *SIZES)


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides=[2,3], {}>(x, w)",
        "Conv<{}>(x, w)",
        "ConvTranspose<strides=[2,2], {}>(x, w)",
        "MaxPool<kernel_shape=[3,4], strides=[2,3], {}>(x)",
        "AveragePool<kernel_shape=[2,3], strides=[2,2], {}>(x)",
        "LpPool<kernel_shape=[3,3], strides=[2,1], p=3, {}>(x)",
    ],
)
def test_automatic_padding_follows_open_sizes(node, padding):
    call = node.format(f'auto_pad="{padding}"')
    model = parse(
        f"g (float[N,2,H,W] x) => (y) {{ t = {call}  y = Conv(t, v) }}", w=floats(2, 2, 3, 4), v=floats(3, 2, 1, 1)
    )
    assert "host" not in agree(model, [floats(1, 2, 7, 9)], [floats(2, 2, 8, 10)], [floats(1, 2, 4, 5)])


def test_a_wrong_size_is_an_error_when_it_is_met():
    for nodes in (
        "y = Squeeze(x, l1)",
        "n = Concat<axis=0>(l1, l1)  z, y = Split<axis=1>(x, n)",
        "y = Gather(x, three)",
    ):
        loaded = session(on_open_sizes(nodes))
        with pytest.raises((ValueError, IndexError)):
            loaded.run(None, {"x": floats(2, 3, 8)})


def test_declared_shapes_of_outputs_are_not_believed():
    loaded = session(parse("g (float[n,3] x) => (float[1,7] y) { y = Relu(x) }"))
    assert loaded.get_outputs()[0].shape[1] == 3
    assert loaded.run(None, {"x": floats(4, 3)})[0].shape == (4, 3)


def branches(then_nodes, else_nodes):
    return f"<then_branch = a () => (u) {{ {then_nodes} }}, else_branch = b () => (v) {{ {else_nodes} }}>"


def test_an_if_with_a_known_condition_is_inlined():
    nodes = "w = Gather(s, two)  c = Greater(w, two)  y = If(c) " + branches("u = Relu(x)", "v = Neg(x)")
    text = agree(on_open_sizes(nodes), *SIZES)
    assert "host" not in text and "negate" not in text


@pytest.mark.parametrize(
    "sides",
    [
        ("u = Relu(x)", "v = Concat<axis=1>(x, x)"),
        ("u = Squeeze(x, l1)", "v = Identity(x)"),
        ("n = Concat<axis=0>(lt, lb, lm1)  u = Reshape(x, n)", "v = Constant<value=float[1,1,1] {7}>()"),
        ("u = Abs(x)", "d = Less(b, three)  v = If(d) " + branches("u = Exp(x)", "v = Neg(x)").replace("v", "q")),
    ],
)
def test_an_if_runs_the_branch_that_is_chosen(sides):
    agree(on_open_sizes(f"c = Equal(t, one)  z = If(c) {branches(*sides)}  y = Add(z, z)"), *SIZES)


def test_a_branch_that_cannot_run_is_an_error_only_if_it_is_taken():
    loaded = session(on_open_sizes("c = Equal(t, one)  y = If(c) " + branches("u = Squeeze(x, l2)", "v = Neg(x)")))
    np.testing.assert_array_equal(loaded.run(None, {"x": SIZES[0][0]})[0], -SIZES[0][0])
    with pytest.raises(ValueError, match="axis 2 has size 8"):
        loaded.run(None, {"x": SIZES[1][0]})


def test_a_loop_carries_values_that_grow_and_stacks_its_steps():
    model = parse(
        """g (float[n,4] x, int64 most, float limit) => (grown, total, sums) {
        yes = Constant<value=bool {1}>()  start = Constant<value=float[1,4] {0,0,0,0}>()
        none = Constant<value=float {0}>()
        grown, total, sums = Loop(most, yes, start, none)
        <body = b (int64 i, bool c, rows, float sum) => (more, longer, next, step) {
            row = Gather(x, i)  r = Unsqueeze(row, l0)  longer = Concat<axis=0>(rows, r)
            step = Abs(row)  part = ReduceSum<keepdims=0>(step)  next = Add(sum, part)  more = Less(next, limit)
        }> }""",
        l0=ints([0]),
    )
    agree(
        model, *([floats(6, 4), ints(most), np.float32(limit)] for most, limit in [(6, 99), (3, 99), (6, 5), (1, 99)])
    )
    grown, total, sums = session(model).run(None, {"x": floats(6, 4), "most": ints(0), "limit": np.float32(9)})
    assert (grown.shape, total, sums.shape) == ((1, 4), 0, (0, 4))


def test_a_loop_may_build_a_sequence():
    nodes = """e = SequenceEmpty<dtype=1>()
        q = Loop(t, "", e) <body = body (int64 i, bool c, seq(float) p) => (d, seq(float) r) {
            d = Identity(c)  j = Add(i, one)  n = Unsqueeze(j, l0)  part = Slice(x, l0, n, l1)
            r = SequenceInsert(p, part)
        }>
        whole = ConcatFromSequence<axis=1>(q)  end = SequenceAt(q, minus)  y = Concat<axis=1>(whole, end)"""
    agree(on_open_sizes(nodes), *SIZES)


@pytest.mark.parametrize(
    ("nodes", "deferred"),
    [
        ("q = SplitToSequence<axis=2>(x, three)  r = SequenceErase(q, one)  y = ConcatFromSequence<axis=2>(r)", False),
        (
            "n = Neg(x)  q = SequenceConstruct(x, x)  r = SequenceInsert(q, n, one)"
            "  y = ConcatFromSequence<axis=-1, new_axis=1>(r)",
            False,
        ),
        ("o = Optional(x)  h = OptionalHasElement(o)  v = OptionalGetElement(o)  y = Where(h, v, x)", False),
        ("q = SplitToSequence<axis=1, keepdims=0>(x)  e = SequenceAt(q, minus)  y = Relu(e)", True),
        ("q = SplitToSequence<axis=1>(x, two)  y = SequenceLength(q)", True),
        ("n = Neg(x)  q = SequenceConstruct(x, n, x)  i = Sub(b, one)  y = SequenceAt(q, i)", True),
    ],
)
def test_sequences(nodes, deferred):
    assert ("host" in agree(on_open_sizes(nodes), *SIZES)) == deferred


def test_a_scan_follows_its_axes_and_directions():
    nodes = """start = Gather<axis=1>(x, zero)
        end, steps = Scan(start, x, x) <num_scan_inputs=2, scan_input_axes=[1,-2], scan_input_directions=[0,1],
            scan_output_axes=[2], scan_output_directions=[1],
            body = body (state, p, q) => (next, out) { m = Mul(p, q)  next = Add(state, m)  out = Sub(next, start) }>
        e = Unsqueeze(end, l2)  y = Concat<axis=2>(steps, e)"""
    agree(on_open_sizes(nodes), *SIZES)


def test_a_scan_of_opset_8_has_a_batch_with_lengths():
    model = parse(
        """g (int64[2] lengths, float[2,3] start, float[2,4,3] x) => (float[2,3] end, float[2,4,3] steps) {
        end, steps = Scan(lengths, start, x) <num_scan_inputs=1, directions=[1],
            body = body (float[3] state, float[3] p) => (float[3] next, float[3] out)
            { next = Add(state, p)  out = Neg(next) }> }""",
        8,
    )
    agree(model, [ints([4, 2]), floats(2, 3), floats(2, 4, 3)])


def test_functions_take_attributes_defaults_and_optional_inputs():
    model = parse("""g (float[n,3] x, bool c) => (float[n,3] y) {
        low = Constant<value=float {-0.1}>()  a = local.Outer<slope=0.5>(x, c, low)  y = local.Outer(a, c)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]> Outer <slope: float = 0.25> (x, c, low) => (y) {
        a = If(c) <then_branch = t () => (u) { u = local.Inner<alpha: float = @slope>(x) },
                   else_branch = e () => (v) { v = local.Inner(x) }>
        y = Clip(a, low)
    }
    <domain: "local", opset_import: ["": 18]> Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""")
    x = floats(5, 3)
    for taken, slopes in ((True, (0.5, 0.25)), (False, (0.01, 0.01))):
        wanted = np.where(x > 0, x, np.maximum(x * slopes[0], -0.1) * slopes[1])
        np.testing.assert_allclose(session(model).run(None, {"x": x, "c": np.array(taken)})[0], wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Clip<min=-0.5, max=0.25>(x)"),
        (7, "y = Slice<starts=[1,-3], ends=[9,-1], axes=[1,3]>(x)"),
        (7, "y = Pad<pads=[0,0,1,2,0,0,-1,3], value=1.5>(x)"),
        (7, "z, y = Split<axis=1, split=[1,3]>(x)"),
        (7, "u = Unsqueeze<axes=[0,3]>(x)  y = Squeeze<axes=[3]>(u)"),
        (7, "y = Dropout<ratio=0.3>(x)"),
        (7, "y = BatchNormalization<spatial=0>(x, pixels, pixels, pixels, pixels)"),
        (9, "y = BatchNormalization(x, channels, channels, channels, channels)"),
        (9, "y = PRelu(x, row)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax<axis=-2>(x)"),
        (11, "y = ReduceSum<axes=[-1,1], keepdims=0>(x)"),
        (12, "z, y = MaxPool<kernel_shape=[2,2], storage_order=1>(x)"),
        (13, "y = ReduceMean<axes=[2]>(x)"),
        (17, "y = LayerNormalization<axis=2>(x, pixel)"),
    ],
)
def test_old_opsets(opset, nodes):
    shapes = {"pixels": (4, 5, 6), "channels": (4,), "row": (6,), "pixel": (5, 6)}
    weights = {name: np.abs(floats(*shape)) + 0.5 for name, shape in shapes.items()}
    model = parse(f"g (float[n,4,5,6] x) => (y) {{ {nodes} }}", opset, **weights)
    agree(model, [floats(2, 4, 5, 6)])


def test_group_normalization_of_opset_18_has_a_scale_for_each_group():
    x, scale = floats(2, 4, 5), floats(2)
    model = parse("g (float[n,4,5] x) => (y) { y = GroupNormalization<num_groups=2>(x, scale, scale) }", scale=scale)
    groups = x.reshape(2, 2, -1)
    normalized = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    wanted = ((normalized + 1) * scale[:, None]).reshape(x.shape)
    np.testing.assert_allclose(session(model).run(None, {"x": x})[0], wanted, atol=1e-5)


def test_integer_powers_are_exact():
    model = parse("g (int64[n] x, int64[n] e) => (y) { y = Pow(x, e) }")
    x, e = ints([3, -7, 2, -1, -1, 0, 5, 1, -1]), ints([39, 21, 62, 1001, 64, 0, -2, -3, -3])
    wanted = [3**39, (-7) ** 21, 2**62, -1, 1, 1, 0, 1, -1]
    assert session(model).run(None, {"x": x, "e": e})[0].tolist() == wanted


def test_padding_may_go_round_an_axis_more_than_once():
    x = floats(2, 3)
    for mode in ("reflect", "wrap"):
        model = parse(f'g (float[2,3] x) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}', 19, pads=ints([3, 1, 0, 8]))
        np.testing.assert_array_equal(session(model).run(None, {"x": x})[0], np.pad(x, [(3, 0), (1, 8)], mode))


def test_an_even_window_of_lrn_reaches_further_forward():
    x = floats(1, 6, 2, 2)
    sums = np.stack([(x[:, max(c - 1, 0) : c + 3] ** 2).sum(1) for c in range(6)], 1)
    model = parse("g (float[1,6,2,2] x) => (y) { y = LRN<size=4, alpha=2.0>(x) }")
    np.testing.assert_allclose(session(model).run(None, {"x": x})[0], x / (1 + sums / 2) ** 0.75, rtol=1e-5)


def test_random_shape_arithmetic_gives_what_the_ops_would():
    numbers = np.random.default_rng(0)
    integer_ops = ["Add", "Sub", "Mul", "Min", "Max", "Neg", "Abs", "Div", "Mod", "Where", "Cast"]
    for _ in range(60):
        integers, truths, nodes = ["b", "t", "lb", "lt", "zero", "one", "three", "minus", "lm2"], ["yes"], []
        nodes.append("yes = Cast<to=9>(t)")
        for step in range(14):
            p, q = numbers.choice(integers[-6:] if step % 2 else integers, 2)
            c, d = numbers.choice(truths, 2)
            test = numbers.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Not"])
            nodes.append(
                f"c{step} = {test}({ {'And': f'{c}, {d}', 'Or': f'{c}, {d}', 'Not': c}.get(test, f'{p}, {q}') })"
            )
            op = numbers.choice(integer_ops)
            divided = f"({p}, {numbers.choice(['t', 'lb', 'three', 'lm2'])})"
            forms = {"Neg": f"({p})", "Abs": f"({p})", "Div": divided, "Mod": divided, "Cast": f"<to=7>({c})"}
            nodes.append(f"v{step} = {op}" + (forms | {"Where": f"({c}, {p}, {q})"}).get(op, f"({p}, {q})"))
            nodes.append(f"r{step} = Reshape(v{step}, l1)")
            integers.append(f"v{step}")
            truths.append(f"c{step}")
        nodes.append(f"y = Concat<axis=0>({', '.join(f'r{step}' for step in range(14))})")
        agree(on_open_sizes("  ".join(nodes)), *SIZES)
