"""Each layer against its twin in PyTorch: names, shapes, first values, outputs, gradients and files."""

import numpy as np
import pytest

import ranvier as rv
from ranvier import nn

torch = pytest.importorskip("torch", reason="the oracle needs PyTorch, which scripts/peers installs")
T = torch.nn

pytestmark = [
    pytest.mark.usefixtures("pytorch_on_one_thread"),
    pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections"),
]

# Ours, theirs and the input's shape.
UNARY = [
    ("Linear(5, 7)", "Linear(5, 7)", (2, 3, 5)),
    ("Linear(5, 7, bias=False)", "Linear(5, 7, bias=False)", (5,)),
    ("Conv(4, 6, 3, stride=2, padding=1)", "Conv1d(4, 6, 3, 2, 1)", (2, 4, 9)),
    ("Conv(4, 6, (3, 2), dilation=(2, 1), groups=2)", "Conv2d(4, 6, (3, 2), dilation=(2, 1), groups=2)", (2, 4, 7, 6)),
    ("Conv(2, 3, (2, 2), same_padding=True)", "Conv2d(2, 3, 2, padding='same')", (2, 2, 5, 4)),
    ("Conv(2, 3, 3, padding=2, border='reflect')", "Conv1d(2, 3, 3, 1, 2, padding_mode='reflect')", (2, 2, 5)),
    ("Conv(2, 3, 3, padding=2, border='replicate')", "Conv1d(2, 3, 3, 1, 2, padding_mode='replicate')", (2, 2, 5)),
    ("Conv(2, 3, 3, padding=2, border='circular')", "Conv1d(2, 3, 3, 1, 2, padding_mode='circular')", (2, 2, 5)),
    ("Conv(2, 3, (1, 2, 3), bias=False)", "Conv3d(2, 3, (1, 2, 3), bias=False)", (2, 2, 3, 4, 5)),
    ("ConvTranspose(4, 6, 3, groups=2, dilation=2)", "ConvTranspose1d(4, 6, 3, groups=2, dilation=2)", (2, 4, 5)),
    (
        "ConvTranspose(3, 2, (3, 3), stride=2, padding=1, output_padding=(1, 0))",
        "ConvTranspose2d(3, 2, 3, 2, 1, (1, 0))",
        (2, 3, 4, 5),
    ),
    ("Flatten()", "Flatten()", (2, 3, 4, 5)),
    ("Flatten(0, -2)", "Flatten(0, -2)", (2, 3, 4)),
    ("Prelu()", "PReLU()", (2, 3, 4)),
    ("Prelu(3, 0.1)", "PReLU(3, 0.1)", (2, 3, 4)),
    ("Dropout(0)", "Dropout(0)", (2, 3)),
    ("Embedding(6, 4)", "Embedding(6, 4)", (3, 5)),
    ("Embedding(6, 4, padding_index=-2)", "Embedding(6, 4, padding_idx=-2)", (3, 5)),
    ("BatchNorm(3)", "BatchNorm2d(3)", (4, 3, 5, 2)),
    ("BatchNorm(3, epsilon=0.1, momentum=0.3, affine=False)", "BatchNorm1d(3, 0.1, 0.3, affine=False)", (6, 3)),
    ("BatchNorm(3, running_statistics=False)", "BatchNorm3d(3, track_running_stats=False)", (2, 3, 2, 2, 3)),
    ("LayerNorm(5)", "LayerNorm(5)", (2, 3, 5)),
    ("LayerNorm((3, 5), epsilon=0.1, bias=False)", "LayerNorm((3, 5), 0.1, bias=False)", (2, 3, 5)),
    ("LayerNorm(5, affine=False)", "LayerNorm(5, elementwise_affine=False)", (2, 5)),
    ("RmsNorm(5)", "RMSNorm(5)", (2, 3, 5)),
    ("RmsNorm((3, 5), epsilon=0.1, affine=False)", "RMSNorm((3, 5), 0.1, False)", (2, 3, 5)),
    ("GroupNorm(2, 6)", "GroupNorm(2, 6)", (2, 6, 3, 2)),
    ("GroupNorm(3, 6, epsilon=0.1, affine=False)", "GroupNorm(3, 6, 0.1, False)", (2, 6, 4)),
    ("InstanceNorm(3)", "InstanceNorm1d(3)", (2, 3, 6)),
    ("InstanceNorm(3, epsilon=0.1, affine=True)", "InstanceNorm2d(3, 0.1, affine=True)", (2, 3, 4, 3)),
]
RECURRENT = [
    ("Rnn(3, 4)", "RNN(3, 4)"),
    ("Rnn(3, 4, layers=2, nonlinearity='relu', bias=False)", "RNN(3, 4, 2, 'relu', bias=False)"),
    ("Gru(3, 4)", "GRU(3, 4)"),
    ("Gru(3, 4, layers=2, bidirectional=True, batch_first=True)", "GRU(3, 4, 2, bidirectional=True, batch_first=True)"),
    ("Lstm(3, 4)", "LSTM(3, 4)"),
    ("Lstm(3, 4, layers=2, bias=False, batch_first=True)", "LSTM(3, 4, 2, bias=False, batch_first=True)"),
    ("Lstm(3, 4, layers=2, bidirectional=True, projection=2)", "LSTM(3, 4, 2, bidirectional=True, proj_size=2)"),
    # Too rare to drop anything, but the layers then run one at a time.
    ("Lstm(3, 4, layers=3, bidirectional=True, dropout=1e-9)", "LSTM(3, 4, 3, bidirectional=True)"),
]
ATTENTION = [
    ("MultiheadAttention(8, 2)", "MultiheadAttention(8, 2)"),
    ("MultiheadAttention(8, 4, bias=False, batch_first=True)", "MultiheadAttention(8, 4, 0, False, batch_first=True)"),
    ("MultiheadAttention(8, 2, key_features=3, value_features=5)", "MultiheadAttention(8, 2, kdim=3, vdim=5)"),
    ("MultiheadAttention(8, 2, dropout=1e-9)", "MultiheadAttention(8, 2)"),
]


def make(ours, theirs):
    nn.seed(0)
    torch.manual_seed(0)
    return eval(ours, vars(nn)), eval(theirs, vars(T))


def twins(ours, theirs):
    """With the same parameters, none of which has a special value."""
    ours, theirs = make(ours, theirs)
    for parameter in theirs.parameters():
        T.init.uniform_(parameter, -0.7, 0.7)
    nn.load_weights(theirs.state_dict(), ours)
    return ours, theirs


def assert_close(found, expected, what):
    expected = expected.detach().numpy()
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=1e-5 * scale, strict=True, err_msg=what)


def flat(results):
    return [item for result in results for item in flat(result)] if isinstance(results, tuple) else [results]


def assert_alike(ours, theirs, inputs, our_call, their_call):
    """Their outputs, the gradients of the inputs and the parameters, and their state afterwards."""
    ours_in = [rv.asarray(x.numpy().copy()).set_requires_grad(x.is_floating_point()) for x in inputs]
    theirs_in = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    found, expected = flat(our_call(*ours_in)), flat(their_call(*theirs_in))
    for place, pair in enumerate(zip(found, expected, strict=True)):
        assert_close(*pair, f"output {place}")

    weights = [torch.randn(output.shape) for output in expected]
    our_leaves = [x for x in ours_in if x.requires_grad] + ours.parameters()
    their_leaves = [x for x in theirs_in if x.requires_grad] + list(theirs.parameters())
    gradients = rv.gradients(found, our_leaves, weights), torch.autograd.grad(expected, their_leaves, weights)
    for place, pair in enumerate(zip(*gradients, strict=True)):
        assert_close(*pair, f"gradient {place}")
    for name, tensor in theirs.state_dict().items():
        assert_close(ours.state()[name], tensor, name)


def test_every_layer_has_a_twin():
    layers = {name for name, kind in vars(nn).items() if isinstance(kind, type) and issubclass(kind, nn.Module)}
    assert layers - {"Module", "Sequential"} == {case[0].partition("(")[0] for case in UNARY + RECURRENT + ATTENTION}


@pytest.mark.parametrize("case", UNARY + RECURRENT + ATTENTION, ids=lambda case: case[0])
def test_state_has_pytorchs_names_and_goes_both_ways_in_files(case, tmp_path):
    ours, theirs = make(*case[:2])
    described = [(name, tensor.shape, tensor.dtype) for name, tensor in ours.state().items()]
    assert described == [(name, tensor.shape, tensor.numpy().dtype) for name, tensor in theirs.state_dict().items()]
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]

    nn.save_weights(tmp_path / "ours", ours)
    saved = rv.safetensors.load(tmp_path / "ours").tensors
    theirs.load_state_dict({name: torch.from_dlpack(tensor) for name, tensor in saved.items()}, strict=True)
    for name, tensor in theirs.state_dict().items():
        np.testing.assert_array_equal(ours.state()[name], tensor)
        tensor += 1
    rv.safetensors.save(tmp_path / "theirs", theirs.state_dict(), {"format": "pt"})
    nn.load_weights(tmp_path / "theirs", ours)
    for name, tensor in theirs.state_dict().items():
        np.testing.assert_array_equal(ours.state()[name], tensor)


@pytest.mark.parametrize(("ours", "theirs", "shape"), UNARY, ids=[case[0] for case in UNARY])
def test_a_layer_computes_as_its_twin_in_training_and_after(ours, theirs, shape):
    ours, theirs = twins(ours, theirs)
    for training in (True, True, False):
        ours.set_training(training)
        theirs.train(training)
        x = torch.randint(6, shape) if isinstance(ours, nn.Embedding) else torch.randn(shape) + 0.5
        assert_alike(ours, theirs, [x], ours, theirs)


@pytest.mark.parametrize("case", RECURRENT, ids=lambda case: case[0])
def test_a_recurrent_layer_computes_as_its_twin(case):
    ours, theirs = twins(*case)
    x = torch.randn((2, 5, 3) if theirs.batch_first else (5, 2, 3))
    assert_alike(ours, theirs, [x], ours, theirs)

    def packed(x, *state):
        sequences = T.utils.rnn.pack_padded_sequence(x, [2, 5], theirs.batch_first, enforce_sorted=False)
        output, state = theirs(sequences, one_or_pair(state))
        return T.utils.rnn.pad_packed_sequence(output, theirs.batch_first)[0], state

    def one_or_pair(state):
        return state if len(state) == 2 else state[0]

    state = [torch.randn(tensor.shape) for tensor in flat(theirs(x)[1])]
    assert_alike(ours, theirs, [x, *state], lambda x, *s: ours(x, one_or_pair(s), lengths=np.int64([2, 5])), packed)


@pytest.mark.parametrize("masks", ["none", "causal", "boolean", "terms", "causal and padding"])
@pytest.mark.parametrize("case", ATTENTION, ids=lambda case: case[0])
def test_attention_computes_as_its_twin(case, masks):
    ours, theirs = twins(*case)
    sizes = [(3, 8), (5, theirs.kdim), (5, theirs.vdim)]
    inputs = [torch.randn((2, tokens, width) if theirs.batch_first else (tokens, 2, width)) for tokens, width in sizes]
    future = torch.ones(3, 5, dtype=torch.bool).triu(1)
    padding = torch.tensor([[0, 1, 0, 0, 1], [0, 0, 1, 1, 0]], dtype=torch.bool)
    mask, padding = {
        "none": (None, None),
        "causal": (future, None),
        "boolean": (future.flip(0), padding),
        "terms": (torch.randn(2 * theirs.num_heads, 3, 5), torch.randn(2, 5)),
        "causal and padding": (future, padding),
    }[masks]
    keywords = {"causal": True} if mask is future else {"mask": mask}
    assert_alike(
        ours,
        theirs,
        inputs,
        lambda *x: ours(*x, key_padding_mask=padding, **keywords),
        lambda *x: theirs(*x, attn_mask=mask, key_padding_mask=padding)[0],
    )
    if theirs.kdim == 8:
        assert_alike(ours, theirs, inputs[:1], ours, lambda x: theirs(x, x, x)[0])
        assert_alike(ours, theirs, inputs[:2], ours, lambda x, memory: theirs(x, memory, memory)[0])


def assert_distributed_alike(found, expected, what):
    """By the test of Kolmogorov and Smirnov, at a level of 10⁻⁶."""
    found, expected = np.sort(np.ravel(found)), np.sort(np.ravel(expected))
    gap = np.abs(np.searchsorted(found, expected, "right") - np.searchsorted(expected, expected, "right")).max()
    assert gap / found.size < 3.8 / np.sqrt(found.size), what


@pytest.mark.parametrize(
    "case",
    [
        ("Linear(20, 2000)", "Linear(20, 2000)"),
        ("Conv(8, 2000, (3, 2), groups=4)", "Conv2d(8, 2000, (3, 2), groups=4)"),
        ("ConvTranspose(8, 2000, 3, groups=4)", "ConvTranspose1d(8, 2000, 3, groups=4)"),
        ("Embedding(200, 50)", "Embedding(200, 50)"),
        ("Lstm(10, 200, projection=50)", "LSTM(10, 200, proj_size=50)"),
        ("MultiheadAttention(128, 2)", "MultiheadAttention(128, 2)"),
        ("MultiheadAttention(128, 2, key_features=30)", "MultiheadAttention(128, 2, kdim=30)"),
        ("BatchNorm(100)", "BatchNorm1d(100)"),
        ("Prelu(100)", "PReLU(100)"),
    ],
    ids=lambda case: case[0],
)
def test_first_values_are_distributed_as_pytorchs(case):
    ours, theirs = make(*case)
    for name, tensor in theirs.state_dict().items():
        assert_distributed_alike(ours.state()[name].numpy(), tensor.numpy(), name)


@pytest.mark.parametrize(
    "case",
    [
        ("uniform(x, -2, 3)", "uniform_(x, -2, 3)"),
        ("normal(x, 1, 2)", "normal_(x, 1, 2)"),
        ("xavier_uniform(x, 2)", "xavier_uniform_(x, 2)"),
        ("xavier_normal(x)", "xavier_normal_(x)"),
        ("kaiming_uniform(x, slope=1)", "kaiming_uniform_(x, 1)"),
        ("kaiming_normal(x, fan='out')", "kaiming_normal_(x, mode='fan_out')"),
        ("orthogonal(x, 2)", "orthogonal_(x, 2)"),
    ],
    ids=lambda case: case[0],
)
def test_an_initialiser_draws_as_pytorchs(case):
    ours, theirs = make("Conv(20, 120, (3, 3))", "Conv2d(20, 120, 3)")
    eval(case[0], vars(nn.init), {"x": ours.weight})
    eval(case[1], vars(T.init), {"x": theirs.weight})
    assert_distributed_alike(ours.weight.numpy(), theirs.weight.detach().numpy(), case[0])
