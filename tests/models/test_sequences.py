"""SequenceModel, against PyTorch in float64."""

import copy
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, needs_engine
from torch_peers import F, assert_same_outputs, assert_same_state, in_float64, nn, peer_step, run_onnx, sgd, torch

import pympsnn as mps
from pympsnn import checkpoint, layers
from pympsnn.models import Loss, SequenceModel

rnn_utils = nn.utils.rnn
LENGTHS = [3, 1, 6, 3, 5]


def modules(kind=nn.LSTM, vocabulary=11, outputs=3, padding_idx=None, **options):
    torch.manual_seed(0)
    rnn = kind(4, 5, **{"num_layers": 2, "bidirectional": True} | options)
    embedding = {"embedding": nn.Embedding(vocabulary, 4, padding_idx)} if vocabulary else {}
    head = {"head": nn.Linear(5 + 5 * rnn.bidirectional, outputs, rnn.bias)} if outputs else {}
    return nn.ModuleDict(embedding | {"rnn": rnn} | head)


def outputs_of(peer, sequences, per_step=False):
    """A row for each sequence, or for each step of the concatenated sequences."""
    xs = [peer.embedding(x) if "embedding" in peer else x.double() for x in map(torch.as_tensor, sequences)]
    steps, last = peer.rnn(rnn_utils.pack_sequence(xs, enforce_sorted=False))
    last = (last[0] if isinstance(last, tuple) else last)[-1 - peer.rnn.bidirectional :]
    y = torch.cat(rnn_utils.unpack_sequence(steps)) if per_step else torch.cat([*last], 1)
    return peer.head(y) if "head" in peer else y


def follow(device, parts, x, y, loss, function, per_step=False):
    """Check two steps of SGD, and inference after them."""
    model, peer = SequenceModel.from_torch(**parts, per_step=per_step, optimizer=sgd(device, 0.5)), in_float64(parts)
    optimizer, targets = torch.optim.SGD(peer.parameters(), 0.5), torch.as_tensor(np.concatenate(y) if per_step else y)
    for _ in range(2):
        expected = peer_step(optimizer, function(outputs_of(peer, x, per_step), targets))
        assert_close(model.train_step(x, y, loss=loss), expected)
    assert_same_state(model, peer, 1e-5)
    assert_same_outputs(np.concatenate(model(x)) if per_step else model(x), outputs_of(peer.eval(), x, per_step), 1e-5)


def same_bits(first, second):
    return all(map(np.array_equal, first.state_dict().values(), second.state_dict().values()))


@pytest.fixture
def tokens(rng):
    return [rng.integers(11, size=length) for length in LENGTHS]


@pytest.fixture
def classes(rng):
    return rng.integers(3, size=len(LENGTHS))


def test_a_ragged_bilstm_follows_adamw(device, tokens, classes):
    parts, adam = modules(padding_idx=int(tokens[0][0])), mps.MPSNNOptimizerAdam(device, 0.01, epsilon=1e-14)
    model, peer = SequenceModel.from_torch(**parts, optimizer=adam), in_float64(parts)
    settings = {"epochs": 2, "batch_size": 3, "shuffle": False, "weight_decay": 0.5, "validation": (tokens, classes)}
    history = model.fit(tokens, classes, loss="cross_entropy", progress=False, **settings)
    optimizer, y = torch.optim.AdamW(peer.parameters(), 0.01, eps=1e-14, weight_decay=0.5), torch.as_tensor(classes)
    for epoch in range(2):
        batches = slice(3), slice(3, 5)
        losses = [peer_step(optimizer, F.cross_entropy(outputs_of(peer, tokens[each]), y[each])) for each in batches]
        logits = outputs_of(peer, tokens)
        assert_close(history["loss"][epoch], np.average(losses, weights=[3, 2]))
        assert_close(history["val_loss"][epoch], F.cross_entropy(logits, y).item())
        assert history["val_accuracy"][epoch] == (logits.argmax(1) == y).sum().item() / 5
    assert_same_state(model, peer)


def test_a_tagger_whose_tokens_fill_several_blocks(device, rng):
    x = [rng.zipf(1.5, size=length) % 500 for length in rng.integers(1, 20, size=30)]
    y, options = [each % 4 for each in x], {"ignore_index": 3, "label_smoothing": 0.1}
    loss, parts = Loss("cross_entropy", **options), modules(vocabulary=500, num_layers=1)
    assert sum(map(len, x)) > 256
    follow(device, parts, x, y, loss, lambda *pair: F.cross_entropy(*pair, **options), per_step=True)


@pytest.mark.parametrize("outputs", [11, 8209], ids=["narrow", "more classes than an image has channels"])
def test_a_language_model_with_tied_weights(outputs, device, tokens):
    parts = modules(vocabulary=outputs)
    parts.update({"rnn": nn.LSTM(4, 4), "head": nn.Linear(4, outputs)})
    parts.head.weight = parts.embedding.weight
    y, loss = [outputs - 1 - each for each in tokens], Loss("cross_entropy", label_smoothing=0.1)
    follow(device, parts, tokens, y, loss, lambda *pair: F.cross_entropy(*pair, label_smoothing=0.1), per_step=True)


@pytest.mark.parametrize(
    ("options", "per_step"),
    [
        ({"kind": nn.RNN, "outputs": None}, False),
        ({"kind": nn.RNN, "nonlinearity": "relu", "bias": False, "bidirectional": False}, True),
        ({"outputs": None, "bidirectional": False, "num_layers": 1}, True),
    ],
)
def test_regression_on_features(options, per_step, device, rng):
    parts, x = modules(vocabulary=None, **options), [rng.standard_normal((length, 4)) for length in LENGTHS]
    y = rng.standard_normal(outputs_of(in_float64(parts), x, per_step).shape)
    follow(device, parts, x, np.split(y, np.cumsum(LENGTHS[:-1])) if per_step else y, "mse", F.mse_loss, per_step)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("hidden", [5, 8], ids=["padded rows", "tight rows"])
def test_sequences_of_one_length(hidden, per_step, device, rng):
    parts, x = modules(), rng.integers(11, size=(3, 4))
    parts.update({"rnn": nn.LSTM(4, hidden, 2, bidirectional=True, batch_first=True), "head": nn.Linear(2 * hidden, 3)})
    follow(device, parts, x, x % 3 if per_step else x[:, 0] % 3, "cross_entropy", F.cross_entropy, per_step)


def test_dropout_lies_only_between_the_layers(device, tokens, classes):
    # With no value kept, the masks are PyTorch's too.
    follow(device, modules(dropout=1.0), tokens, classes, "cross_entropy", F.cross_entropy)


@pytest.mark.parametrize("frozen", [("embedding", "bias_hh", "weight_ih_l1"), ("embedding", "rnn"), ("rnn", "head")])
def test_frozen_parameters_stay(frozen, device, tokens, classes):
    parts = modules()
    for name, parameter in parts.named_parameters():
        parameter.requires_grad_(not any(each in name for each in frozen))
    follow(device, parts, tokens, classes, "cross_entropy", F.cross_entropy)


def apple_gru(state, x, suffix):
    w, u, first, second = (
        state[f"rnn.apple_gru.{name}{suffix}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    h, (u_r, u_z, u_n), outputs = torch.zeros(5).double(), u.chunk(3), []
    for r, z, n in (each.chunk(3) for each in x @ w.T + first + second):
        r, z = (r + u_r @ h).sigmoid(), (z + u_z @ h).sigmoid()
        h = (1 - z) * (n + u_n @ (r * h)).tanh() + z * h
        outputs.append(h)
    return torch.stack(outputs)


def test_the_gru_is_apples_and_does_not_load_into_pytorchs(device, rng):
    model, x = SequenceModel("gru", 4, 5, bidirectional=True, optimizer=sgd(device)), rng.standard_normal((3, 4))
    state = {name: torch.tensor(values).double().requires_grad_() for name, values in model.state_dict().items()}
    sequences, y = [x[:2], x], rng.standard_normal((2, 10))
    outputs = [
        torch.cat([apple_gru(state, each, "_l0")[-1], apple_gru(state, each.flip(0), "_l0_reverse")[-1]])
        for each in map(torch.as_tensor, sequences)
    ]
    expected = peer_step(torch.optim.SGD(state.values(), 0.1), F.mse_loss(torch.stack(outputs), torch.as_tensor(y)))
    assert_close(model.train_step(sequences, y, loss="mse"), expected)
    assert_same_outputs(model.state_dict(), state, 1e-5)
    with pytest.raises(RuntimeError, match="Missing key"):
        nn.ModuleDict({"rnn": nn.GRU(4, 5, bidirectional=True)}).load_state_dict(state)


def test_dropout_scales_what_it_keeps_and_masks_the_gradient_alike(device):
    model = SequenceModel("relu", 40, 40, num_layers=2, bias=False, dropout=0.25, optimizer=sgd(device, 1))
    identity = {name: np.eye(40) * ("ih" in name) for name in model.state_dict()}
    x, masks = np.ones((1, 1, 40)), []
    model.load_state_dict(identity)
    assert (model(x) == 1).all()
    for _ in range(10):
        model.load_state_dict(identity)
        loss = model.train_step(x, np.zeros((1, 40)), loss="mse")
        gradient = 1 - np.diag(model.state_dict()["rnn.weight_ih_l0"])
        masks.append(gradient > 0)
        assert_close(loss, masks[-1].mean() / 0.75**2)
        assert_close(gradient, masks[-1] * 2 / 40 / 0.75**2)
    assert 0.67 < np.mean(masks) < 0.83
    assert len(np.unique(masks, axis=0)) == 10


@pytest.mark.parametrize("batch_first", [False, True])
def test_every_form_of_a_batch_gives_the_same(batch_first, device, tokens):
    parts = modules(batch_first=batch_first, num_layers=1)
    model, tensors = SequenceModel.from_torch(**parts, per_step=True, device=device), [*map(torch.as_tensor, tokens)]
    expected, y = outputs_of(in_float64(parts), tensors, per_step=True), [each % 3 for each in tensors]
    packed, packed_y = (rnn_utils.pack_sequence(each, enforce_sorted=False) for each in (tensors, y))
    padded, padded_y = (rnn_utils.pad_sequence(each, batch_first, -1) for each in (tensors, y))
    for x in ([each.tolist() for each in tokens], tuple(tensors), packed):
        assert_same_outputs(np.concatenate(model(x)), expected)
    assert_same_outputs(model(padded, LENGTHS), rnn_utils.pad_sequence(expected.split(LENGTHS), batch_first))
    whole = padded.clamp(min=0)
    assert_same_outputs(model(whole), parts.head(parts.rnn(parts.embedding(whole))[0]))
    for batch in ((packed, packed_y), (padded, torch.tensor(LENGTHS), padded_y), ((padded, LENGTHS), y)):
        assert_close(
            model.evaluate([batch], loss="cross_entropy")["loss"], F.cross_entropy(expected, torch.cat(y)).item()
        )


def test_a_copy_and_a_resumed_run_continue_bit_for_bit(device, tokens, classes, tmp_path):
    def made():
        optimizer = {"rnn": mps.MPSNNOptimizerAdam(device, 0.01), "head": sgd(device, momentum_scale=0.9)}
        return SequenceModel("tanh", 4, 5, vocabulary=11, num_layers=2, dropout=0.5, outputs=3, optimizer=optimizer)

    def fit(model, epochs, path=None):
        model.fit(tokens, classes, loss="cross_entropy", epochs=epochs, batch_size=3, checkpoint=path, progress=False)
        return model

    whole, half = fit(made(), 2), fit(made(), 1, tmp_path / "run")
    assert not same_bits(whole, half)
    for other in (
        fit(pickle.loads(pickle.dumps(half)), 1),
        fit(copy.deepcopy(half), 1),
        fit(made(), 2, tmp_path / "run"),
    ):
        assert same_bits(whole, other)


CALLS = 11  # enough for a model to make its inference layers, and then to repeat a call's encodes


class Repeated:
    """A model that is called often enough to keep what it derives from its weights, and its peer."""

    def __init__(self, device, frozen=()):
        parts = modules(num_layers=1, batch_first=True)
        for name in frozen:
            parts[name].requires_grad_(False)
        self.model, self.peer = SequenceModel.from_torch(**parts, optimizer=sgd(device, 1)), in_float64(parts)
        self.device, self.queue, self.x = device, device.new_command_queue(), np.array([[1, 2, 3], [4, 5, 6]])
        self.check()
        assert self.model._replays._latest[1], "the model keeps nothing, so nothing could be stale"

    def check(self):
        expected = outputs_of(self.peer, self.x)
        for _ in range(CALLS):
            assert_same_outputs(self.model(self.x), expected, 1e-5)

    def halved(self, name):
        """Halve an array of the peer. Its new values are also the gradient that takes the model there."""
        values = self.peer.state_dict()[name].mul_(0.5).float().numpy()
        return values, mps.MPSMatrix.from_numpy(self.device, np.atleast_2d(values))


@pytest.mark.parametrize("frozen", [(), ("embedding", "rnn")])
def test_repeated_calls_follow_steps_and_restored_weights(frozen, device, tmp_path):
    it, y = Repeated(device, frozen), np.array([0, 2])
    model, first = it.model, copy.deepcopy(it.peer.state_dict())
    checkpoint.save(tmp_path / "first", model)
    for restore in (lambda: model.load_state_dict(first), lambda: checkpoint.restore(tmp_path / "first", model)):
        loss = F.cross_entropy(outputs_of(it.peer, it.x), torch.as_tensor(y))
        assert_close(model.evaluate(it.x, y, loss="cross_entropy")["loss"], loss.item())
        peer_step(torch.optim.SGD(it.peer.parameters(), 1), loss)
        model.train_step(it.x, y, loss="cross_entropy")
        it.check()
        restore()
        it.peer.load_state_dict(first)
        it.check()


@pytest.mark.parametrize("name", ["embedding.weight", "rnn.weight_hh_l0_reverse", "rnn.bias_hh_l0", "head.bias"])
def test_repeated_calls_follow_each_change_to_one_array(name, device):
    it = Repeated(device)
    array = it.model.layers[name]
    array.assign(weights=it.halved(name)[0])
    it.check()

    held = layers.Gradients([array])
    with it.queue.command_buffer() as commands, held.collect(commands):
        array.update(commands, it.halved(name)[1])
    for _ in range(CALLS):
        it.model(it.x)
    with it.queue.command_buffer() as commands:
        held.step(commands)
    it.check()

    matrix = array.matrix(device)  # which is written only after further calls
    it.check()
    with it.queue.command_buffer() as commands:
        kernel = mps.MPSMatrixCopy(device, matrix.rows, matrix.columns)
        kernel.encode(commands, mps.MPSMatrixCopyDescriptor(it.halved(name)[1], matrix))
    it.check()


def test_a_step_counts_only_from_its_commit(device):
    it, name = Repeated(device), "rnn.weight_ih_l0"
    array, late, discarded = it.model.layers[name], it.queue.command_buffer(), it.queue.command_buffer()
    gradient = mps.MPSMatrix.from_numpy(device, array.numpy()["weights"] / 2)
    array.update(mps.MPSCommandBuffer(late), gradient)
    array.update(discarded, gradient)
    discarded.discard()
    assert array.version is None
    it.check()
    late.commit()
    late.wait_until_completed()
    assert array.version is not None
    it.halved(name)
    it.check()


@needs_engine
def test_repeated_calls_see_what_a_failed_step_wrote(device):
    it, name = Repeated(device), "rnn.weight_ih_l0"
    commands, order = it.queue.command_buffer(), mps.MPSVector.from_numpy(device, np.uint32([0, 1]))
    it.model.layers[name].update(commands, it.halved(name)[1])
    mps.MPSMatrixRandomPhilox(device).encode(commands, order)  # indices out of range
    pair = [mps.MPSMatrix(device, mps.MPSMatrixDescriptor(2, 1)) for _ in range(2)]
    mps.MPSMatrixCopy(device, 2, 1).encode(commands, mps.MPSMatrixCopyDescriptor(*pair), order)
    with pytest.raises(mps.MPSError), commands:
        pass
    it.check()


@pytest.mark.parametrize(
    ("cell", "options"),
    [("lstm", {"vocabulary": 11, "outputs": 3}), ("gru", {"per_step": True}), ("relu", {"bias": False, "outputs": 2})],
)
def test_repeated_calls_keep_their_results_apart(cell, options, device, rng):
    def made():
        return SequenceModel(cell, 4, 5, num_layers=2, bidirectional=True, device=device, **options)

    def sequence(length):
        return rng.integers(11, size=length) if "vocabulary" in options else rng.standard_normal((length, 4))

    # Two batches of each shape, some with as many rows, and the largest last so that the buffers grow.
    batches = [[*map(sequence, lengths)] for lengths in ([4], [2, 2], [1, 3], [3, 3, 3]) for _ in range(2)]
    first, model = made(), made()
    next(iter(first.layers.values())).matrix(device)  # so that it repeats nothing
    expected = [np.vstack(first(x)) for x in batches]
    with ThreadPoolExecutor(3) as pool:
        results = [*map(model, batches[:6] * 3), *pool.map(model, batches * 3)]
    for result, values in zip(results, expected[:6] * 3 + expected * 3, strict=True):
        assert_close(np.vstack(result), values)


def test_held_gradients_give_the_same_step(device, rng):
    values, gradient = rng.standard_normal((2, 3, 4), "f")
    matrix = layers.Matrix(values, optimizer=sgd(device))
    held = layers.Gradients([matrix])
    with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
        with held.collect(commands, 0.5):
            matrix.update(commands, mps.MPSMatrix.from_numpy(device, gradient))
        held.step(commands)
        with pytest.raises(ValueError, match="gradient is 4 x 3; it must be 3 x 4"):
            matrix.update(commands, mps.MPSMatrix.from_numpy(device, gradient.T))
        with pytest.raises(mps.MPSStateError, match="has no optimizer"):
            layers.Matrix(values).update(commands, matrix.matrix(device))
    assert_close(matrix.numpy()["weights"], values - 0.05 * gradient)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("lstm", {"vocabulary": 11, "bidirectional": True, "outputs": 3}),
        ("gru", {"vocabulary": 11, "bidirectional": True, "outputs": 3, "per_step": True}),
        ("relu", {"bias": False, "per_step": True, "batch_first": False}),
        ("tanh", {"bidirectional": True, "batch_first": False}),
    ],
)
def test_onnx_runtime_agrees_on_ragged_input(cell, options, device, rng, tmp_path):
    model = SequenceModel(cell, np.int64(4), 5, num_layers=2, device=device, **options)
    x = rng.integers(11, size=(5, 7)) if "vocabulary" in options else rng.standard_normal((7, 5, 4), "f")
    model.to_onnx(tmp_path / "model.onnx")
    assert_same_outputs(run_onnx(tmp_path / "model.onnx", x, np.array(LENGTHS)), model(x, LENGTHS))


def test_raw_weights_run_in_apples_inference_layer(device, tokens, tmp_path):
    model = SequenceModel("lstm", 4, 5, vocabulary=11, bidirectional=True, outputs=3, device=device)
    model.to_raw_weights(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())

    def read(entry):
        return entry and np.fromfile(tmp_path / entry["file"], "<f4").reshape(entry["shape"])

    def last_state(cell, x):
        descriptor = getattr(mps, cell["class"])(4, 5)
        descriptor.use_float32_weights = True
        for name, entry in cell["dataSources"].items():
            weights, neuron = read(entry["weights"]), entry["descriptor"].get("fusedNeuronDescriptor")
            kind = neuron and mps.MPSCNNNeuronType[neuron["neuronType"].removeprefix("MPSCNNNeuronType").upper()]
            arrays = {"weights": weights, "biases": read(entry.get("biasTerms"))}
            source = layers.FullyConnected(
                weights.shape[1], 5, **arrays, neuron=kind and mps.MPSNNNeuronDescriptor(kind)
            )
            setattr(descriptor, re.sub("([A-Z])", r"_\1", name).lower(), source)
        xs, hs = ([mps.MPSMatrix.from_numpy(device, row[None]) for row in each] for each in (x, np.zeros((3, 5), "f")))
        with mps.MPSCommandBuffer(device.new_command_queue()) as commands:
            mps.MPSRNNMatrixInferenceLayer(device, descriptor).encode_sequence(commands, xs, hs)
        return hs[-1].numpy()

    ((forward, reverse),), x, head = (
        manifest["recurrentLayers"],
        read(manifest["embedding"])[tokens[0]],
        manifest["head"],
    )
    joined = np.hstack([last_state(forward, x), last_state(reverse, x[::-1])])
    assert_close(joined @ read(head["weights"]).T + read(head["biasTerms"]), model(tokens[:1]))


def hooked():
    head = nn.Linear(5, 2)
    head.register_forward_hook(lambda *_: None)
    return head


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"rnn": nn.GRU(4, 5)}, "rnn is an nn.GRU, which applies its reset gate after"),
        ({"rnn": nn.LSTM(4, 5, proj_size=2)}, "rnn has proj_size=2"),
        ({"rnn": nn.LSTMCell(4, 5)}, "it must be an nn.LSTM or nn.RNN"),
        ({"embedding": nn.Embedding(9, 4, max_norm=1)}, "embedding has max_norm=1"),
        ({"embedding": nn.Embedding(9, 4, scale_grad_by_freq=True)}, "embedding has scale_grad_by_freq=True"),
        ({"embedding": nn.Embedding(9, 3)}, r"embedding.weight has the shape \(9, 3\); it must be \(9, 4\)"),
        ({"head": nn.utils.parametrizations.weight_norm(nn.Linear(5, 2))}, "head has hooks, parametrizations"),
        ({"head": hooked()}, "head has hooks"),
        ({"half_precision": True}, "cannot train half-precision weights"),
    ],
)
def test_what_would_differ_from_pytorch_is_refused(parts, message):
    with pytest.raises(mps.MPSError, match=f"SequenceModel.from_torch: .*{message}"):
        SequenceModel.from_torch(**{"rnn": nn.LSTM(4, 5)} | parts)


def test_bad_sizes_and_batches_are_named_and_change_nothing(device):
    for options, message in [
        ({"cell": "rnn"}, "cell is 'rnn'"),
        ({"hidden": 0}, "hidden is 0"),
        ({"hidden": 9000}, "at most 8192"),
        ({"padding_idx": 0}, "padding_idx is 0 and vocabulary is None"),
        ({"dropout": 2}, "dropout is 2"),
        ({"bidirectional": "yes"}, "bidirectional is 'yes'"),
    ]:
        with pytest.raises(mps.MPSError, match=f"SequenceModel: .*{message}"):
            SequenceModel(**{"cell": "lstm", "features": 4, "hidden": 5} | options)
    model = SequenceModel("tanh", 4, 5, vocabulary=11, outputs=3, per_step=True, optimizer=sgd(device))
    before = copy.deepcopy(model)
    for x, y, message in [
        ([], [], "x is empty"),
        ([1, 2], [0, 0], r"x\[0\] has the shape \(\)"),
        ([[1], []], [[0], []], r"x\[1\] has the shape \(0,\)"),
        ([[1, 11]], [[0, 0]], "x has the token 11; the vocabulary has 0 to 10"),
        ([[1.0]], [[0]], "it must be integer token ids"),
        ((np.ones((2, 3), int), [3, 4]), np.ones((2, 3), int), r"lengths is \[3, 4\]"),
        ([[1, 2]], [[0, 0, 0]], "sample 0 has 2 steps in x and 3 in y"),
        ([[1, 2]], [[0, 0], [1]], "x has 1 samples and y has 2"),
        ([[1, 2]], [[0, 3]], "y has the class 3"),
    ]:
        with pytest.raises(mps.MPSError, match=f"SequenceModel.train_step: .*{message}"):
            model.train_step(x, y, loss="cross_entropy")
    with pytest.raises(ValueError, match=r"head\.bias has the shape \(2,\)"):
        model.load_state_dict({name: 0 * values for name, values in model.state_dict().items()} | {"head.bias": [0, 0]})
    assert same_bits(model, before)
