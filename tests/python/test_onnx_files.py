"""Files: the places where weights may be, and all that can be wrong with a model."""

import shutil

import numpy as np
import pytest
from onnx_text import agree, floats, ints, onnx, parse, session

import ranvier
import ranvier.onnx

WEIGHT = floats(3, 5)
X = floats(2, 3)
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 46807446\n".encode()


def dense():
    return parse("g (float[n,3] x) => (float[n,5] y) { t = MatMul(x, w)  y = LeakyRelu<alpha=0.5>(t) }", w=WEIGHT)


def check_dense(source):
    product = X @ WEIGHT
    np.testing.assert_allclose(source.run(None, {"x": X})[0], np.maximum(product, product / 2), rtol=1e-5)


def refused(model, message, error=ValueError):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    with pytest.raises(error, match=message) as caught:
        ranvier.onnx.load(source)
    assert caught.type is error


def external(folder, location, **keys):
    """Writes a model whose weight is said to be at `location`, and returns its path."""
    model = dense()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **keys}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_model_truncated_at_any_length_is_refused(tmp_path):
    model = dense()
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        refused(whole[:length], "truncated|empty")
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        refused(tmp_path / "cut.onnx", r"cut\.onnx: .*(truncated|empty)")


def test_a_model_with_any_byte_changed_loads_or_is_refused():
    whole = parse("""g (float[1,2,n,4] x, bool c) => (float[?,?] y) {
        s = Shape(x)  two = Constant<value=int64[1] {2}>()  k = Gather(s, two)  rest = Constant<value_ints=[-1]>()
        t = Concat<axis=0>(k, rest)  p = MaxPool<kernel_shape=[1,2], pads=[0,1,0,0]>(x)  r = Reshape(p, t)
        y = If(c) <then_branch = a () => (u) { u = Softmax<axis=1>(r) }, else_branch = b () => (v) { v = Neg(r) }>
    }""").SerializeToString()
    outcomes = set()
    for place in range(len(whole)):
        for change in (1, 2, 0x10, 0x7F, 0x80):
            try:
                ranvier.onnx.load(whole[:place] + bytes([whole[place] ^ change]) + whole[place + 1 :])
                outcomes.add(None)
            except ValueError as error:
                outcomes.add(type(error))
    assert outcomes == {None, ValueError, ranvier.UnsupportedError}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"<!DOCTYPE html><title>404</title>", "not (an )?ONNX"),
        (b"PK\x03\x04" + bytes(100), "not (an )?ONNX"),
        (bytes(100), "not (an )?ONNX"),
    ],
)
def test_other_files_are_refused(contents, message):
    refused(contents, message)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(b)  a = Add(x, b)  b = Neg(a)", "cycle through the (Add|Neg)"),
        ("y = Add(x, y)", "cycle through the Add that gives 'y'"),
        ("y = Add(x, z)", "'z' is used, but never defined"),
        ("z = Relu(x)", "'y' is used, but never defined"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x)", "Add that gives 'y': input 1 is missing"),
        ("y, z = Relu(x)", "names 2 outputs"),
        ("y = MatMul(x, x)", r"MatMul that gives 'y': .*\[2,3\]"),
        ("y = Softmax<axis=2>(x)", "axis 2"),
        ("y = Softmax<axis=1.5>(x)", "attribute 'axis' must be an integer"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ('y = Gelu<approximate="fast">(x)', "attribute 'approximate' cannot be 'fast'"),
        ("y = Shape(x)", "output 'y' is declared as f32, but is i64"),
        ("s = Constant<value_ints=[1,1]>()  y, z = Split<axis=1>(x, s)", "add up to 2, but axis 1 has 3"),
    ],
)
def test_an_inconsistent_model_is_refused(nodes, message):
    refused(parse(f"g (float[2,3] x) => (float[2,3] y) {{ {nodes} }}"), message)


def test_nodes_may_be_in_any_order():
    agree(parse("g (float[2,3] x) => (float[2,3] y) { y = Add(a, b)  b = Neg(a)  a = Relu(x) }"), [X])


def test_all_unsupported_ops_are_named_at_once():
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        a = Frobnicate(x)  b = local.F(a)  d = Frobnicate(b)
        y = If(c) <then_branch = t () => (u) { u = com.example.Twist(d) }, else_branch = e () => (v) { v = Relu(d) }>
    }
    <domain: "local", opset_import: ["": 18]> F (p) => (q) { q = StringSplit(p) }""")
    refused(model, "import: Frobnicate, StringSplit, com.example.Twist$", ranvier.UnsupportedError)


def test_names_in_errors_are_plain_text():
    model = dense()
    model.graph.node[0].op_type = "Mat\x1b[2J\nMul"
    refused(model, r"Mat\\x1b\[2J\\x0aMul", ranvier.UnsupportedError)


def test_opsets_and_types_that_we_lack_are_named():
    unsupported = ranvier.UnsupportedError
    refused(parse("g (float[2] x) => (float[2] y) { y = Add(x, x) }", 6), "Add of opset 6", unsupported)
    refused(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", 99), "opset 99", unsupported)
    refused(
        parse("g (uint32[2] x) => (float[2] y) { y = Cast<to=1>(x) }"), "input 'x' has the type UINT32", unsupported
    )
    refused(
        parse("g () => (float[2] y) { y = Cast<to=1>(w) }", w=np.ones(2, np.uint16)),
        "'w' has the type UINT16",
        unsupported,
    )
    refused(parse("g (float[1,1,1,1,1,1,1,1,1] x) => (y) { y = Relu(x) }"), "more than 8 axes", unsupported)


@pytest.mark.parametrize("dims", [[3, 6], [3, 1 << 40], [1 << 40, 1 << 40], [-3, -5]])
@pytest.mark.parametrize("raw", [True, False])
def test_a_weight_whose_size_is_not_that_of_its_data_is_refused(dims, raw):
    model = dense()
    weight = model.graph.initializer[0]
    weight.CopyFrom(onnx.helper.make_tensor("w", 1, (3, 5), WEIGHT.tobytes() if raw else WEIGHT.ravel(), raw))
    weight.dims[:] = dims
    refused(model, "tensor 'w'")


@pytest.mark.parametrize("name", ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL"])
def test_weights_may_be_listed(name):
    kind = getattr(onnx.TensorProto, name)
    values = np.arange(-3000, 3000).astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
    model = parse("g () => (y) { y = Identity(w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", kind, values.shape, values))
    np.testing.assert_array_equal(session(model).run(None, {})[0], values, strict=True)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_weights_may_be_sparse(indices):
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(floats(2), "w")
    model.graph.sparse_initializer.add(values=values, indices=onnx.numpy_helper.from_array(ints(indices)), dims=[2, 3])
    agree(model, [X])
    model.graph.sparse_initializer[0].dims[:] = [2, 2]
    refused(model, "lies outside")
    model.graph.sparse_initializer[0].dims[:] = [2, 1 << 40]
    refused(model, "would take more than", ranvier.UnsupportedError)


def nested(depth):
    graph = onnx.helper.make_graph([], "leaf", [], [onnx.helper.make_empty_tensor_value_info("x")])
    leaf = graph
    for level in range(depth):
        node = onnx.helper.make_node("If", ["c"], [f"y{level}"], then_branch=graph, else_branch=leaf)
        graph = onnx.helper.make_graph([node], "g", [], [onnx.helper.make_empty_tensor_value_info(f"y{level}")])
    model = parse("g (float[2,3] x, bool c) => (y) { y = Identity(x) }")
    graph.input.extend(model.graph.input)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import)


def field(number, contents):
    """A field of bytes, for what protobuf's own library will not nest."""
    length = [len(contents) >> shift & 127 | 128 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + contents


def test_nesting_has_a_limit():
    np.testing.assert_array_equal(session(nested(30)).run(None, {"x": X, "c": np.array(True)})[0], X)
    graph = b""
    for _ in range(10_000):
        graph = field(1, field(5, field(6, graph)))
    refused(field(7, graph), "nested more than 32 deep", ranvier.UnsupportedError)


def calling(bodies):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = "".join(f"{header} F{i} (p) => (q) {{ {body} }}" for i, body in enumerate(bodies))
    return parse("g (float[2] x) => (float[2] y) { y = local.F0(x) }" + functions)


def test_functions_have_limits():
    refused(calling(["q = local.F1(p)", "q = local.F0(p)"]), "function local.F0 calls itself")
    chain = [f"q = local.F{i + 1}(p)" for i in range(40)]
    refused(calling([*chain, "q = Relu(p)"]), "nested more than 32 deep", ranvier.UnsupportedError)
    doubling = [f"t = local.F{i + 1}(p)  q = local.F{i + 1}(t)" for i in range(30)]
    refused(calling([*doubling, "q = Relu(p)"]), "more than 1000000 nodes", ranvier.UnsupportedError)


def test_external_data_is_read_from_its_offset(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wéights").write_bytes(b"odd" + WEIGHT.tobytes() + b"more")
    path = external(tmp_path, "data/wéights", offset=3, length=WEIGHT.nbytes)
    check_dense(ranvier.onnx.InferenceSession(path))
    refused(path.read_bytes(), "loaded from memory has no folder")
    assert ranvier.onnx.load(path.read_bytes(), folder=tmp_path).outputs[0].name == "y"


@pytest.mark.parametrize(
    "location", ["../secret", "inner/../../secret", "{root}/secret", "link", "linked/secret", "../model2/secret"]
)
def test_external_data_cannot_lie_outside_the_folder(tmp_path, location):
    path = external(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model/inner").mkdir()
    (tmp_path / "model2").mkdir()
    for secret in ("secret", "model2/secret"):
        (tmp_path / secret).write_bytes(WEIGHT.tobytes())
    (tmp_path / "model/link").symlink_to(tmp_path / "model2/secret")
    (tmp_path / "model/linked").symlink_to(tmp_path)
    refused(path, "outside the model's folder")


def test_a_model_and_its_data_may_both_be_links_into_one_store(tmp_path):
    path = external(tmp_path / "store", "weights")
    (tmp_path / "store/0f3a").write_bytes(WEIGHT.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(path)
    (tmp_path / "snapshot/weights").symlink_to("../store/0f3a")
    check_dense(ranvier.onnx.InferenceSession(tmp_path / "snapshot/model.onnx"))


@pytest.mark.parametrize(
    ("contents", "keys", "message"),
    [
        (None, {}, "external data 'weights': .*No such file"),
        (WEIGHT.tobytes()[:-1], {}, "truncated"),
        (WEIGHT.tobytes(), {"offset": (1 << 63) - 1}, "truncated"),
        (WEIGHT.tobytes(), {"offset": -4}, "its offset is '-4'"),
        (WEIGHT.tobytes(), {"length": 8}, "takes 60 bytes, but it has 8"),
        (LFS_POINTER, {}, "Git LFS pointer"),
    ],
    ids=range(6),
)
def test_bad_external_data_is_refused(tmp_path, contents, keys, message):
    if contents is not None:
        (tmp_path / "weights").write_bytes(contents)
    refused(external(tmp_path, "weights", **keys), message)


def test_a_loaded_model_does_not_mind_its_files_being_overwritten(tmp_path):
    path = external(tmp_path / "model", "weights")
    (tmp_path / "model/weights").write_bytes(WEIGHT.tobytes())
    onnx.save(dense(), tmp_path / "model/whole.onnx")
    sessions = [ranvier.onnx.InferenceSession(file) for file in (path, tmp_path / "model/whole.onnx")]
    for file in (tmp_path / "model").iterdir():
        with file.open("r+b") as stream:
            stream.write(bytes(file.stat().st_size))
    shutil.rmtree(tmp_path / "model")
    for loaded in sessions:
        check_dense(loaded)


def test_weights_are_in_memory_once_while_a_model_loads(tmp_path):
    weight = floats(512, 512)
    onnx.save(
        parse("g (float[n,512] x) => (y) { t = Gemm<transB=1>(x, w)  y = MatMul(t, w) }", w=weight), tmp_path / "m"
    )
    engine = ranvier.Engine(memory_limit=weight.nbytes * 9 // 8)
    assert ranvier.onnx.load(tmp_path / "m", engine=engine).inputs[0].name == "x"
    with pytest.raises(MemoryError):
        ranvier.onnx.load(tmp_path / "m", engine=ranvier.Engine(memory_limit=weight.nbytes // 2))
