"""Single ops against ONNX Runtime, on what ONNX's node tests leave out: com.microsoft's ops, real sizes and open ones.

Each case runs on a strict engine three times: with known sizes, with open sizes, and with every operand as an input.
"""

import itertools

import numpy as np
import onnx_text
import pytest
from onnx_text import onnx, onnxruntime

import ranvier
import ranvier.onnx

helper, numpy_helper = onnx.helper, onnx.numpy_helper
MICROSOFT = "com.microsoft."
FORMS = ("known", "open", "all fed")
numbers = np.random.default_rng()


@pytest.fixture(autouse=True)
def seeded_and_strict():
    numbers.bit_generator.state = np.random.default_rng(1).bit_generator.state
    with ranvier.Stream(ranvier.Engine(strict=True)):
        yield


class Fed:
    """An operand that is always an input of the model. Others are initializers, where they can be."""

    def __init__(self, array):
        self.array = np.asarray(array)


def floats(*shape):
    return numbers.standard_normal(shape).astype(np.float32)


def integers(shape, dtype):
    return numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def f32(values):
    return np.asarray(values, np.float32)


def i64(values):
    return np.asarray(values, np.int64)


def model_of(op, operands, outputs, opset, attributes, form):
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    feeds, inputs, initializers = {}, [], []
    for name, operand in zip(names, operands, strict=True):
        if operand is None:
            continue
        array = operand.array if isinstance(operand, Fed) else np.asarray(operand)
        if isinstance(operand, Fed) or form == "all fed":
            shape = [None] * array.ndim if form == "open" else array.shape
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
            feeds[name] = array
        else:
            initializers.append(numpy_helper.from_array(array, name))
    domain, _, op_type = op.rpartition(".")
    results = [f"y{i}" if wanted else "" for i, wanted in enumerate(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name=y) for y in results if y], initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def session_of(op, *operands, outputs=(True,), opset=18, form="known", **attributes):
    model, feeds = model_of(op, operands, outputs, opset, attributes, form)
    return ranvier.onnx.InferenceSession(model), feeds


def ours(*arguments, **keywords):
    session, feeds = session_of(*arguments, **keywords)
    return session.run(None, feeds)


def agree(op, *operands, outputs=(True,), opset=18, forms=FORMS, error=1e-5, steps=0, **attributes):
    """`error` is a share of the largest result. Integers may differ by `steps`, in at most one place in fifty."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model, feeds = model_of(op, operands, outputs, opset, attributes, "known")
    expected = onnxruntime.InferenceSession(model, options).run(None, feeds)
    for form in forms:
        found = ours(op, *operands, outputs=outputs, opset=opset, form=form, **attributes)
        for y, wanted in zip(found, expected, strict=True):
            case = f"{op} {attributes} at opset {opset}, {form}"
            assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape), case
            difference = np.abs(y.astype(np.float64) - wanted)
            if wanted.dtype.kind == "f":
                assert difference.max(initial=0) <= error * np.abs(wanted).max(initial=0), case
            else:
                assert difference.max(initial=0) <= steps, case
                assert np.count_nonzero(difference) <= difference.size / 50, case


# Resizing and sampling.

PLACES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("places", [*PLACES, "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_resize_takes_the_same_inputs(places, rounding):
    x = Fed(floats(1, 3, 10, 14))
    options = {"coordinate_transformation_mode": places, "nearest_mode": rounding}
    for scales in ([1, 1, 2, 3], [1, 1, 0.7, 1.5]):
        agree("Resize", x, f32([]), f32(scales), opset=11, error=0, **options)
    agree("Resize", x, f32([]), f32([]), i64([1, 3, 6, 46]), opset=11, error=0, **options)


@pytest.mark.parametrize("places", PLACES)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_blends_alike(places, mode):
    x = Fed(floats(2, 3, 10, 15))
    options = {"coordinate_transformation_mode": places, "mode": mode}
    for scales in ([1, 1, 2, 3], [1, 1, 0.7, 1.5], [1, 1, 0.5, 0.5]):
        agree("Resize", x, None, f32(scales), **options)
    for sizes in ([2, 3, 6, 46], [2, 3, 1, 15]):
        agree("Resize", x, None, None, i64(sizes), **options)


def test_resize_of_channels_last_images_and_of_old_opsets():
    image = Fed(floats(1, 6, 5, 8))
    agree("Resize", image, None, f32([1, 2, 2, 1]), mode="linear")
    agree("Resize", Fed(integers((1, 6, 5, 8), np.uint8)), None, f32([1, 2, 2, 1]))
    agree("Resize", Fed(floats(1, 2, 30)), None, f32([1, 1, 1 / 3]), mode="linear")
    for mode in ("nearest", "linear"):
        agree("Resize", image, f32([1, 1, 0.6, 1.5]), opset=10, mode=mode)
        agree("Upsample", image, f32([1, 1, 2, 2.5]), opset=9, mode=mode)
        agree("Upsample", image, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 2.0])


def test_the_tables_of_a_huge_resize_count_towards_the_memory_limit():
    with ranvier.Stream(ranvier.Engine(memory_limit=1 << 24)), pytest.raises(MemoryError, match="limit"):
        ours("Resize", Fed(floats(2)), None, f32([2**29]))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(padding, aligned):
    x, grid = Fed(floats(2, 19, 6, 7)), Fed(floats(2, 50, 90, 2))
    for mode in ("bilinear", "nearest"):
        agree("GridSample", x, grid, opset=16, mode=mode, padding_mode=padding, align_corners=aligned)


@pytest.mark.parametrize(("mode", "ratio", "opset"), list(itertools.product(["avg", "max"], [0, 2], [10, 16])))
def test_roi_align_with_regions_beyond_the_image(mode, ratio, opset):
    corners = numbers.uniform(-20, 60, (200, 2))
    regions = f32(np.hstack([corners, corners + numbers.uniform(1, 50, (200, 2))]))
    options = {"mode": mode, "sampling_ratio": ratio, "output_height": 3, "output_width": 4, "spatial_scale": 0.25}
    x = Fed(floats(2, 20, 15, 17))
    agree("RoiAlign", x, Fed(regions), Fed(numbers.integers(0, 2, 200)), opset=opset, **options)
    agree("RoiAlign", x, Fed(regions[:0]), Fed(i64([])), opset=opset, **options)


def test_deformable_convolution_agrees_with_torchvision():
    torch, vision = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    x, weight, offset, bias, mask = (
        floats(2, 12, 7, 9),
        floats(6, 4, 3, 2),
        floats(2, 24, 4, 7),
        floats(6),
        floats(2, 12, 4, 7),
    )
    operands = [torch.from_numpy(array) for array in (x, offset, weight, bias)]
    expected = vision.deform_conv2d(*operands, (2, 1), (1, 0), (1, 2), torch.from_numpy(mask))
    windows = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2], "group": 3, "offset_group": 2}
    (y,) = ours("DeformConv", Fed(x), weight, Fed(offset), bias, Fed(mask), opset=19, form="open", **windows)
    np.testing.assert_allclose(y, expected, atol=1e-5)


# Choosing and scattering.


@pytest.mark.parametrize("limit", [0, 7, 2**63 - 1])
@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_of_many_boxes_in_clusters(limit, centred):
    places = numbers.uniform(0, 100, (2, 900, 2)) + 150 * numbers.integers(0, 6, (2, 900, 1))
    sizes = numbers.uniform(0, 7, (2, 900, 2)).round() ** 2
    boxes = f32(np.concatenate([places, sizes if centred else places + sizes], -1))
    scores = floats(2, 2, 900).round(1)
    agree("NonMaxSuppression", Fed(boxes), Fed(scores), i64([limit]), f32([0.3]), center_point_box=centred)
    agree("NonMaxSuppression", Fed(boxes), Fed(scores), i64([limit]), f32([0]), f32([0.5]), center_point_box=centred)
    agree("NonMaxSuppression", Fed(boxes[:, :0]), Fed(scores[..., :0]), i64([limit]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_top_k_and_non_zero(dtype):
    x = numbers.integers(-3, 4, (5, 70, 3)).astype(dtype)
    for k, largest in ((9, 1), (70, 0), (0, 1)):
        agree("TopK", Fed(x), i64([k]), outputs=(True, True), axis=1, largest=largest)
    agree("NonZero", Fed(x > 2))
    agree("NonZero", Fed(np.zeros(100, bool)))


def test_gathers_and_scatters_count_negative_indices_from_the_end():
    x = Fed(floats(4, 5, 6))
    pairs = np.stack([numbers.integers(-4, 4, (2, 7)), numbers.integers(-5, 5, (2, 7))], -1)
    agree("GatherND", x, Fed(pairs))
    agree("GatherND", x, pairs[..., :1])
    agree("GatherND", x, Fed(pairs.reshape(4, 7, 1) // 2), batch_dims=1)
    agree("GatherND", x, Fed(pairs[:0]))
    places = numbers.integers(-5, 5, (3, 9, 6))
    agree("GatherElements", x, Fed(places), axis=1)
    for reduction in ("none", "add", "mul", "min", "max"):
        agree("ScatterND", x, Fed(i64([[0, -1], [-2, 3]])), Fed(floats(2, 6)), reduction=reduction)
        agree("ScatterElements", x, Fed(places), Fed(floats(3, 9, 6)), axis=1, reduction=reduction)


def test_scatter_elements_with_indices_that_are_expanded_over_rows():
    for shape in ((2, 3, 6, 4), (2, 3, 5, 4)):
        places = np.broadcast_to(i64([[4, 0, -3], [1, 2, 3]])[..., None, None], shape)
        agree("ScatterElements", Fed(floats(2, 5, 6, 4)), Fed(places), Fed(floats(*shape)), axis=1, error=0)


@pytest.mark.parametrize("op", ["GatherND", "ScatterND"])
def test_an_index_beyond_its_own_axis_is_named(op):
    updates = [Fed(floats(2))] if op == "ScatterND" else []
    with pytest.raises(Exception, match=r"indices\[1,1\] is 5, but must be from -5 to 4"):
        ours(op, Fed(floats(4, 5)), Fed(i64([[0, 0], [1, 5]])), *updates)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bmchw,bnmc->bmhwn", [(2, 3, 4, 5, 2), (2, 6, 3, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ji", [(3,), (4,)]),
        ("iji,jk->k", [(3, 4, 3), (4, 2)]),
    ],
)
def test_einsum(equation, shapes):
    agree("Einsum", *(Fed(floats(*shape)) for shape in shapes), equation=equation)


def test_arithmetic_on_doubles_and_remainders():
    a, b = Fed(floats(3, 70).astype(np.float64)), floats(70).astype(np.float64)
    for op in ("Add", "Div", "Max", "Less"):
        agree(op, a, b, error=1e-15)
    agree("Mod", a, b, fmod=1, error=0)
    for fmod in (0, 1):
        agree("Mod", Fed(numbers.integers(-50, 50, (3, 70))), i64([[7], [-3], [1]]), fmod=fmod)


# Sequences in time.


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "activations", "options"),
    [
        ("RNN", 1, ["Relu"], {}),
        ("RNN", 1, ["Softsign"], {}),
        ("GRU", 3, ["Sigmoid", "Tanh"], {"linear_before_reset": 1}),
        ("GRU", 3, ["Sigmoid", "Tanh"], {}),
        ("GRU", 3, ["Sigmoid", "Relu"], {}),
        ("GRU", 3, ["Sigmoid", "Tanh"], {"linear_before_reset": 1, "clip": 0.5}),
        ("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"], {}),
        ("LSTM", 4, ["Sigmoid", "Tanh", "Tanh"], {"input_forget": 1}),
        ("LSTM", 4, ["HardSigmoid", "Tanh", "Tanh"], {"activation_alpha": [0.2, 0.2], "activation_beta": [0.5, 0.5]}),
    ],
)
def test_recurrent_layers(op, gates, activations, options, direction):
    d, units = 1 + (direction == "bidirectional"), 6
    weights = [floats(d, gates * units, 5) / 2, floats(d, gates * units, units) / 2, floats(d, 2 * gates * units)]
    states = [Fed(floats(d, 3, units)) for _ in range(1 + (op == "LSTM"))]
    peepholes = [floats(d, 3 * units)] if op == "LSTM" else []
    operands = [Fed(floats(4, 3, 5)), *weights, Fed(np.int32([4, 1, 3])), *states, *peepholes]
    options = options | {"direction": direction, "hidden_size": units, "activations": activations * d}
    agree(op, *operands, outputs=[True] * (1 + len(states)), **options)


def test_layers_after_an_unknown_rank_are_still_compiled():
    model = onnx_text.parse(
        """g (float[] x) => (float[] y) {
          states, last = LSTM <hidden_size = 6> (x, w, r)
          y = Conv(last, k)
        }""",
        w=floats(1, 24, 5),
        r=floats(1, 24, 6),
        k=floats(4, 2, 3),
    )
    text = onnx_text.agree(model, [floats(3, 2, 5)])
    assert "host LSTM" not in text
    assert "host Conv" not in text
    with pytest.raises(ValueError, match=r"is f32\[3,5\].*should be f32\["):
        onnx_text.session(model).run(None, {"x": floats(3, 5)})


@pytest.mark.parametrize("length", [20, 400, 2048, 1500])
def test_fourier_transforms_of_any_length(length):
    x = floats(2, length - 3, 2)
    signal = x[..., 0] + 1j * x[..., 1].astype(np.float64)
    for inverse, transform in enumerate([np.fft.fft, np.fft.ifft]):
        (y,) = ours("DFT", Fed(x), i64(length), inverse=inverse, form="open")
        expected = transform(signal, length)
        assert np.abs(y[..., 0] + 1j * y[..., 1] - expected).max() <= 1e-5 * np.abs(expected).max()
    audio, window = floats(2, 3 * length, 1), floats(length)
    frames = np.lib.stride_tricks.sliding_window_view(audio[..., 0].astype(np.float64), length, 1)[:, :: length // 3]
    expected = np.fft.rfft(frames * window)
    (y,) = ours("STFT", Fed(audio), i64(length // 3), window, form="open")
    # Vocoders take the phase, which the sign of a rounding error would turn by 2π.
    assert not y[:, :, [0, -1], 1].any()
    assert np.abs(y[..., 0] + 1j * y[..., 1] - expected).max() <= 1e-5 * np.abs(expected).max()


def test_random_numbers_differ_between_runs_and_repeat_with_their_seed():
    def two_runs(**seed):
        session, feeds = session_of("RandomNormalLike", Fed(floats(100, 100)), form="open", mean=3.0, scale=2.0, **seed)
        return np.stack([session.run(None, feeds)[0] for _ in range(2)])

    values = two_runs(seed=5.0)
    assert (values.mean(), values.std()) == pytest.approx((3, 2), abs=0.05)
    assert np.mean(values[0] == values[1]) < 0.01
    assert np.array_equal(values, two_runs(seed=5.0))
    assert not np.array_equal(two_runs(), two_runs())
    (values,) = ours("RandomUniform", shape=[10000], low=2.0, high=3.0, seed=1.0)
    assert (values.min(), values.mean(), values.max()) == pytest.approx((2, 2.5, 3), abs=0.01)
    (classes,) = ours("Multinomial", Fed(np.log(f32([[1, 6, 3]]))), sample_size=10000, seed=1.0)
    assert np.bincount(classes[0]) / 10000 == pytest.approx([0.1, 0.6, 0.3], abs=0.02)


# Quantised ops. Signed weights have 7 bits, since without VNNI ONNX Runtime's sums saturate.


def quantized(*shape, dtype=np.uint8):
    return [Fed(integers(shape, dtype)), *of_result(numbers.uniform(0.01, 0.03), dtype)]


def of_result(scale, dtype=np.uint8):
    return [f32(scale), dtype(numbers.integers(100, 120))]


def weights(*shape):
    return integers(shape, np.int8) // 2


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_element_wise_ops_and_pools(dtype):
    x, y, result = quantized(2, 8, 9, 7, dtype=dtype), quantized(2, 8, 9, 7, dtype=dtype), of_result(0.04, dtype)
    for op in ("QLinearAdd", "QLinearMul"):
        agree(MICROSOFT + op, *x, *y, *result, steps=1)
    agree(MICROSOFT + "QLinearSigmoid", *x, *result, steps=1)
    agree(MICROSOFT + "QLinearLeakyRelu", *x, *result, steps=1, alpha=0.1)
    agree(MICROSOFT + "QLinearConcat", *x[1:], *x, *y, steps=1, axis=1)
    agree(MICROSOFT + "QLinearWhere", Fed(floats(9, 7) > 0), *x, *y, *result, steps=1)
    for opset in (12, 13):
        node = [MICROSOFT + "QLinearSoftmax", *x, f32(1 / 256), dtype(np.iinfo(dtype).min)]
        model, feeds = model_of(node[0], node[1:], [True], 18, {"axis": 2, "opset": opset}, "known")
        found, wanted = (each.InferenceSession(model).run(None, feeds)[0] for each in (ranvier.onnx, onnxruntime))
        assert np.abs(found.astype(int) - wanted).max() <= 1
    for last in (0, 1):
        agree(MICROSOFT + "QLinearGlobalAveragePool", *x, *result, steps=1, channels_last=last)
        windows = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
        agree(MICROSOFT + "QLinearAveragePool", *x, *result, steps=1, channels_last=last, **windows)


def test_quantized_products():
    a, w, bias = quantized(5, 40), weights(40, 24), numbers.integers(-999, 999, 24, np.int32)
    of_w = [f32(numbers.uniform(0.01, 0.02, 24)), np.zeros(24, np.int8)]
    agree(MICROSOFT + "QGemm", *a, w.T, *of_w, bias, *of_result(0.1), steps=1, transB=1)
    agree(MICROSOFT + "QGemm", *a, w, *of_w, bias, alpha=0.5)
    agree("QLinearMatMul", *quantized(2, 5, 40), w, *of_w, *of_result(0.1), steps=1)
    agree("MatMulInteger", Fed(integers(40, np.uint8)), w, np.uint8(3), np.int8(-2))
    agree(MICROSOFT + "MatMulIntegerToFloat", a[0], w, a[1], of_w[0], a[2], of_w[1], floats(24))
    agree(MICROSOFT + "DynamicQuantizeMatMul", Fed(floats(2, 5, 40)), w, *of_w, floats(24))
    image, windows = quantized(1, 8, 9, 7), {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 2]}
    agree("QLinearConv", *image, weights(24, 4, 3, 3), *of_w, *of_result(0.1), bias, steps=1, **windows)
    agree("ConvInteger", image[0], integers((24, 4, 3, 3), np.uint8), image[2], np.uint8(9), **windows)


@pytest.mark.parametrize(("bits", "zero_points"), [(4, None), (4, "whole"), (4, "real"), (8, None), (8, "whole")])
def test_matmul_n_bits_with_a_short_last_block(bits, zero_points):
    k, n, block, blocks = 80, 24, 32, 3
    values, scales = integers((n, blocks, block * bits // 8), np.uint8), floats(n * blocks)
    zeros = {None: None, "whole": integers(n * -(-blocks * bits // 8), np.uint8), "real": 8 + floats(n * blocks)}
    for rows in (1, 20):
        operands = [Fed(floats(1, rows, k)), values, scales, zeros[zero_points], None, floats(n)]
        agree(MICROSOFT + "MatMulNBits", *operands, K=k, N=n, bits=bits, block_size=block)


@pytest.mark.parametrize("bits", [4, 8])
def test_rows_of_a_quantized_table(bits):
    operands = [integers((9, 8 * bits), np.uint8), Fed(i64([[3, -1, 0]])), floats(9, 4)]
    for zero_points in ([], [integers((9, bits // 2), np.uint8)]):
        agree(MICROSOFT + "GatherBlockQuantized", *operands, *zero_points, bits=bits, block_size=16)


def test_four_bit_tensors_are_dequantized_by_blocks():
    int4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    values, zero_points = (numbers.integers(-8, 8, shape).astype(int4) for shape in ((9, 40), (9, 3)))
    scales, options = floats(9, 3), {"block_size": 16, "forms": ("known", "open"), "opset": 21}
    agree(MICROSOFT + "GatherBlockQuantized", values, Fed(i64([3, 8])), scales, zero_points, **options)
    agree("DequantizeLinear", values, Fed(scales), zero_points, axis=1, **options)


def test_a_quantized_lstm_has_the_weights_that_its_integers_stand_for():
    x, w, r, scale = Fed(floats(4, 1, 5)), weights(1, 5, 24), weights(1, 6, 24), f32(numbers.uniform(0, 0.01, (1, 24)))
    zero = np.full((1, 24), 3, np.int8)
    operands = [x, w, r, *[None] * 5, scale, zero, f32([0.01]), np.int8([0])]
    (found,) = ours(MICROSOFT + "DynamicQuantizeLSTM", *operands, hidden_size=6)
    (expected,) = ours("LSTM", x, ((w - zero) * scale).swapaxes(1, 2), f32(r * 0.01).swapaxes(1, 2), hidden_size=6)
    np.testing.assert_allclose(found, expected, atol=1e-6)


# What ONNX Runtime's optimisers write.


def test_fused_activations_products_and_norms():
    x, skip, gamma, beta, bias = Fed(floats(2, 5, 24)), Fed(floats(2, 5, 24)), floats(24), floats(24), floats(24)
    for op, operands in {"Gelu": [], "BiasGelu": [bias], "FastGelu": [bias], "QuickGelu": []}.items():
        agree(MICROSOFT + op, x, *operands)
    agree("SimplifiedLayerNormalization", x, gamma, epsilon=0.1)
    with_sum = (True, False, False, True)
    agree(MICROSOFT + "SkipLayerNormalization", x, skip, gamma, beta, bias, outputs=with_sum)
    agree(MICROSOFT + "SkipSimplifiedLayerNormalization", x, skip, gamma, outputs=with_sum, epsilon=0.1)
    agree(MICROSOFT + "FusedMatMul", x, skip, transB=1, alpha=0.3)
    agree(MICROSOFT + "FusedMatMul", x, Fed(floats(2, 5, 7)), transA=1, transBatchA=1, transBatchB=1)
    agree(MICROSOFT + "FusedGemm", Fed(floats(5, 7)), floats(24, 7), bias, transB=1, activation="Relu")
    conv = [Fed(floats(1, 3, 6, 7)), floats(24, 3, 3, 3), bias, Fed(floats(1, 24, 4, 5))]
    agree(MICROSOFT + "FusedConv", *conv, activation="Clip", activation_params=[0.0, 6.0])
    tokens, segments = (Fed(numbers.integers(0, limit, (2, 5), np.int32)) for limit in (9, 2))
    tables = [floats(9, 24), floats(8, 24), floats(2, 24)]
    mask = Fed(np.int32([[1, 1, 1, 0, 0], [1] * 5]))
    agree(MICROSOFT + "EmbedLayerNormalization", tokens, segments, *tables, gamma, beta, mask, outputs=(True, True))
    parts = [integers(part.shape, np.uint8) for part in (*tables, gamma, beta)]
    scales, zero_points = f32([0.01, 0.02, 0.03, 0.04, 0.05]), np.uint8([100, 110, 120, 130, 140])
    operands = [tokens, segments, *parts, mask, *scales, *zero_points]
    agree(MICROSOFT + "QEmbedLayerNormalization", *operands, outputs=(True, True))


@pytest.mark.parametrize("mask", [None, [3, 5], [4, 5, 0, 2], [[1, 1, 0, 1, 0], [1] * 5]])
def test_attention_with_each_form_of_padding(mask):
    x, mask, bias = Fed(floats(2, 5, 24)), mask and Fed(np.int32(mask)), floats(72)
    agree(MICROSOFT + "Attention", x, floats(24, 72) / 4, bias, mask, None, Fed(floats(1, 3, 5, 5)), num_heads=3)
    a, of_w = quantized(2, 5, 24), [f32(0.004), np.int8(0)]
    agree(MICROSOFT + "QAttention", a[0], weights(24, 72), bias, a[1], of_w[0], mask, a[2], of_w[1], num_heads=3)
    if not mask or mask.array.shape != (4,):
        agree(MICROSOFT + "MultiHeadAttention", Fed(floats(2, 4, 24)), x, x, bias, mask, num_heads=3, scale=0.2)


def test_causal_attention_after_earlier_tokens():
    x, past, options = Fed(floats(2, 3, 24)), floats(2, 2, 3, 4, 8), {"num_heads": 3, "unidirectional": 1}
    agree(MICROSOFT + "Attention", x, floats(24, 72) / 4, floats(72), None, Fed(past), outputs=[True] * 2, **options)
    agree(MICROSOFT + "MultiHeadAttention", x, x, x, *[None] * 3, *map(Fed, past), outputs=[True] * 3, **options)


@pytest.mark.parametrize(("batch", "past", "tokens"), [(2, 0, 5), (2, 6, 1), (1, 4, 3)])
@pytest.mark.parametrize("options", [{}, {"do_rotary": 1}, {"local_window_size": 3}])
def test_group_query_attention(batch, past, tokens, options):
    parts = [floats(batch, tokens, heads * 16) for heads in (4, 2, 2)]
    caches = [Fed(floats(batch, 2, past, 16)) for _ in range(2)]
    lengths = [Fed(np.full(batch, past + tokens - 1, np.int32)), np.int32(past + tokens)]
    tables = [floats(9, 8), floats(9, 8)] if "do_rotary" in options else []
    options = options | {"num_heads": 4, "kv_num_heads": 2, "outputs": [True] * 3}
    for new in (map(Fed, parts), [Fed(np.concatenate(parts, -1)), None, None]):
        agree(MICROSOFT + "GroupQueryAttention", *new, *caches, *lengths, *tables, **options)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    x, tables, op = Fed(floats(2, 3, 32)), [floats(9, 4), floats(9, 4)], MICROSOFT + "RotaryEmbedding"
    agree(op, x, Fed(i64([2])), *tables, interleaved=interleaved)
    positions = Fed(numbers.integers(0, 9, (2, 3)))
    agree(op, x, positions, *tables, interleaved=interleaved, num_heads=2, rotary_embedding_dim=8)
