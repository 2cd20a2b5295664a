"""`ranvier.onnx`, and where it follows ONNX Runtime, against that."""

import numpy as np
import pytest
from small_onnx import dense, dense_outputs, helper, model, node, onnx, port

import ranvier as rv

ort = pytest.importorskip("onnxruntime", reason="scripts/peers installs onnxruntime")

FEEDS = {"x": np.float32([[1, 2, 3], [-4, 5, 6]]), "rows": np.int64([1, 1, 0])}
DENSE = dense().SerializeToString()


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_a_session_answers_as_onnx_runtimes_does(tmp_path):
    proto = dense(producer_name="maker", domain="org.example", doc_string="about the model", model_version=3)
    helper.set_model_props(proto, {"labels": "a\nß"})
    onnx.save(proto, path := tmp_path / "modèle.onnx")
    theirs = ort.InferenceSession(path)
    for source in (path, str(path), path.read_bytes()):
        ours = rv.onnx.InferenceSession(source, providers=["CPUExecutionProvider"])
        for names in (None, [], ["picked"], ["picked", "y"]):
            assert_same(ours.run(names, FEEDS), theirs.run(names, FEEDS))
    for listing in ("get_inputs", "get_outputs"):
        described = [[(arg.name, arg.type, arg.shape) for arg in getattr(side, listing)()] for side in (ours, theirs)]
        assert described[0] == described[1]
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "?"])
def test_types_have_onnx_runtimes_names_and_results_are_the_callers_own(dtype):
    source = model([node("Identity", ["x"], ["y"])], [port("x", [], dtype)], [port("y", [], dtype)]).SerializeToString()
    session = rv.onnx.InferenceSession(source)
    assert session.get_inputs()[0].type == ort.InferenceSession(source).get_inputs()[0].type
    x = np.ones((), dtype)
    (y,) = session.run(None, {"x": x})
    assert_same([y, *session.run(None, {"x": x[()]})], [x, x])
    assert y.flags.writeable
    assert not np.shares_memory(x, y)


def test_feeds_may_be_lists_or_arrays_of_any_layout():
    session, x = rv.onnx.InferenceSession(DENSE), FEEDS["x"]
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for feed in (x.tolist(), np.asfortranarray(x), x.astype(">f4"), unaligned, rv.asarray(x)):
        assert_same(session.run(None, {"rows": [1, 1, 0], "x": feed}), dense_outputs(**FEEDS))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": ...}, ValueError, "input 'x' is missing"),
        ({"z": FEEDS["x"]}, ValueError, "no input 'z'"),
        ({"rows": np.int32([0])}, TypeError, "rows"),
        ({"rows": np.uint64([0])}, TypeError, "rows"),
        ({"rows": np.int64([[0]])}, ValueError, "rows"),
        ({"rows": [0.5]}, ValueError, "rows"),
        ({"rows": [[0], [1, 2]]}, ValueError, "rows"),
        ({"rows": "first"}, TypeError, "rows"),
        ({"x": np.zeros((2, 5), np.float32)}, ValueError, r"\bx\b.*\[2,5\]|\[2,5\].*\bx\b"),
    ],
)
def test_a_wrong_feed_is_named(change, error, message):
    feeds = {name: value for name, value in (FEEDS | change).items() if value is not ...}
    with pytest.raises(error, match=message):
        rv.onnx.InferenceSession(DENSE).run(None, feeds)


def test_a_wrong_output_is_named():
    with pytest.raises(ValueError, match="no output 'product'"):
        rv.onnx.InferenceSession(DENSE).run(["product"], FEEDS)


def test_options_are_honoured_or_warned_of():
    def ops_of(session):
        steps = []
        session.program(*FEEDS.values(), profile=steps.append)
        return [step.op for step in steps]

    options = ort.SessionOptions()
    assert "relu" not in ops_of(rv.onnx.InferenceSession(DENSE, options))
    options.intra_op_num_threads = 3
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    before = rv.Engine.current().memory_usage().in_use
    session = rv.onnx.InferenceSession(DENSE, sess_options=options)
    engine = session.program.engine
    assert (engine.threads, engine.memory_usage().cached) == (3, 0)
    assert engine.memory_usage().in_use > 0
    assert rv.Engine.current().memory_usage().in_use <= before
    assert "relu" in ops_of(session)
    session.run(None, FEEDS)
    assert session.program.memory_usage().arenas == 0

    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        rv.onnx.InferenceSession(DENSE, None, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    options.enable_profiling = True
    with pytest.warns(UserWarning, match="enable_profiling"):
        rv.onnx.InferenceSession(DENSE, options)


def test_run_options_cancel():
    session, options = rv.onnx.InferenceSession(DENSE), ort.RunOptions()
    options.terminate = True
    with pytest.raises(rv.CancelledError):
        session.run(None, FEEDS, options)
    options.terminate = False
    assert_same(session.run(None, FEEDS, options), dense_outputs(**FEEDS))


def test_load_gives_a_graph(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(dense(producer_name="maker"), path, save_as_external_data=True, size_threshold=0)
    for graph in (rv.onnx.load(path), rv.onnx.load(bytearray(path.read_bytes()), folder=tmp_path)):
        assert (graph.metadata["producer_name"], graph.inputs[0].shape) == ("maker", ("batch", 3))
        assert_same(map(np.asarray, graph.compile()(*FEEDS.values())), dense_outputs(**FEEDS))


def test_what_cannot_be_loaded_says_why(tmp_path):
    with pytest.raises(FileNotFoundError):
        rv.onnx.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match="ModelProto"):
        rv.onnx.load(dense())
    with pytest.raises(ValueError, match="cut short|truncated"):
        rv.onnx.load(DENSE[:-20])
    assert "Juggle" not in rv.onnx.supported_ops()
    with pytest.raises(rv.UnsupportedError, match="Juggle"):
        rv.onnx.load(model([node("Juggle", ["x"], ["y"])], [port("x", [1])], [port("y", [1])]).SerializeToString())


def test_names_that_are_not_utf8_can_be_fed():
    session = rv.onnx.InferenceSession(DENSE.replace(b"rows", b"ro\xffs"))
    name = session.get_inputs()[1].name
    assert name == r"ro\xffs"
    assert_same(session.run(None, {"x": FEEDS["x"], name: FEEDS["rows"]}), dense_outputs(**FEEDS))


def test_the_backend_runs_models_and_nodes():
    backend = rv.onnx.backend
    assert (backend.supports_device("CPU"), backend.supports_device("CUDA:1")) == (True, False)
    assert_same(backend.prepare(dense()).run(list(FEEDS.values())), dense_outputs(**FEEDS))
    assert_same(backend.run_model(dense(), FEEDS), dense_outputs(**FEEDS))
    clip = node("Clip", ["x", "", "most"], ["y"])
    assert_same(backend.run_node(clip, [np.float32([1, 5]), np.float32(2)]), [np.float32([1, 2])])
