"""train_step(), fit() and evaluate(), against PyTorch in float64."""

import copy
import functools
import itertools
import math
import pickle
import signal

import numpy as np
import pytest
from steps import ctrl_c_at
from support import ON_CUDA, assert_close, under_switches
from torch_peers import (
    F,
    Function,
    assert_same_outputs,
    assert_same_state,
    doubles,
    in_float64,
    nn,
    peer_step,
    sgd,
    torch,
)

import pympsnn as mps
from pympsnn import checkpoint, layers, models


def classifier(dropout=0.0):
    torch.manual_seed(0)
    features = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(dropout)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(16, 3))


@pytest.fixture
def data(rng):
    return rng.standard_normal((10, 2, 4, 4), "f"), rng.integers(3, size=10)


def same_bits(first, second):
    return all(np.array_equal(values, second.state_dict()[name]) for name, values in first.state_dict().items())


WEIGHTS = torch.tensor([0.5, 2.0, 0.0], dtype=torch.float64)
SMOOTHED = {"label_smoothing": 0.2, "ignore_index": 1}
LOSSES = [
    ("classes", "cross_entropy", F.cross_entropy),
    (
        "classes",
        models.Loss("cross_entropy", class_weights=WEIGHTS, **SMOOTHED),
        functools.partial(F.cross_entropy, weight=WEIGHTS, **SMOOTHED),
    ),
    (
        "probabilities",
        models.Loss("cross_entropy", class_weights=WEIGHTS, label_smoothing=0.1),
        functools.partial(F.cross_entropy, weight=WEIGHTS, label_smoothing=0.1),
    ),
    ("classes", models.Loss("nll", class_weights=WEIGHTS), functools.partial(F.nll_loss, weight=WEIGHTS)),
    ("values", models.Loss("mse", weight=0.5), lambda y, t: F.mse_loss(y, t) / 2),
    ("values", "l1", F.l1_loss),
    ("values", "huber", F.huber_loss),
    ("probabilities", "binary_cross_entropy", F.binary_cross_entropy),
    ("probabilities", "binary_cross_entropy_with_logits", F.binary_cross_entropy_with_logits),
    (
        "probabilities",
        models.Loss("binary_cross_entropy_with_logits", pos_weight=WEIGHTS[:, None, None] + 0.1),
        functools.partial(F.binary_cross_entropy_with_logits, pos_weight=WEIGHTS[:, None, None] + 0.1),
    ),
]


def test_each_loss_is_pytorchs_at_each_pixel(device, rng):
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Conv2d(2, 3, 1), nn.Sigmoid()), rng.standard_normal((5, 2, 2, 4), "f")
    model, peer = models.from_torch(module, x, optimizer=sgd(device, 1)), in_float64(module)
    optimizer = torch.optim.SGD(peer.parameters(), 1)
    targets = {
        "classes": rng.integers(3, size=(5, 2, 4)),
        "probabilities": np.moveaxis(rng.dirichlet([1, 1, 1], (5, 2, 4)), 3, 1),
        "values": 2 * rng.standard_normal((5, 3, 2, 4)),
    }
    for kind, loss, function in LOSSES:
        expected = function(peer(*doubles(x)), torch.as_tensor(targets[kind]))
        assert_close(model.evaluate(x, targets[kind], loss=loss, batch_size=2)["loss"], expected.item())
        assert_close(model.train_step(x, targets[kind], loss=loss), peer_step(optimizer, expected))
        assert_same_state(model, peer, 1e-5)


def test_fit_follows_adamw_with_a_schedule_and_a_short_last_batch(device, data, capsys):
    (x, y), module, adam = data, classifier(), mps.MPSNNOptimizerAdam(device, 0.01)
    model, peer = models.from_torch(module, x, optimizer=adam), in_float64(module)
    settings = {"epochs": 2, "batch_size": 4, "shuffle": False, "weight_decay": 0.5, "schedule": lambda step: 0.8**step}
    history = model.fit(x, y, loss="cross_entropy", validation=(x[:7], y[:7]), **settings)

    optimizer = torch.optim.AdamW(peer.parameters(), 0.01, weight_decay=0.5)
    scheduler, (x, y) = (
        torch.optim.lr_scheduler.LambdaLR(optimizer, settings["schedule"]),
        (*doubles(x), torch.as_tensor(y)),
    )
    for epoch in range(2):
        total = 0
        for inputs, classes in zip(x.split(4), y.split(4), strict=True):
            total += len(inputs) * peer_step(optimizer, F.cross_entropy(peer.train()(inputs), classes))
            scheduler.step()
        logits = peer.eval()(x[:7])
        assert_close(history["loss"][epoch], total / 10)
        assert_close(history["val_loss"][epoch], F.cross_entropy(logits, y[:7]).item())
        assert history["val_accuracy"][epoch] == (logits.argmax(1) == y[:7]).sum().item() / 7
    assert_same_state(model, peer)
    assert (model.steps, adam.learning_rate) == (6, np.float32(0.01))
    assert capsys.readouterr().err.splitlines()[1].startswith(f"epoch 2/2  loss {history['loss'][1]:.4f}  val_loss")


def frozen_features(module):
    module[:2].requires_grad_(False)


@pytest.mark.parametrize("freeze", [frozen_features, lambda module: module[1].eval()], ids=["requires_grad", "eval"])
def test_frozen_parts_behave_as_in_pytorch(freeze, device, data):
    (x, y), module = data, classifier()
    freeze(module)
    model, peer = models.from_torch(module, x, optimizer=sgd(device)), in_float64(module)
    optimizer = torch.optim.SGD(peer.parameters(), 0.1)
    for _ in range(2):
        loss = F.cross_entropy(peer(*doubles(x)), torch.as_tensor(y))
        assert_close(model.train_step(x, y, loss="cross_entropy"), peer_step(optimizer, loss))
    assert_same_state(model, peer, 1e-5)


def test_several_inputs_a_dict_of_outputs_and_a_rate_for_each_module(device, rng):
    def forward(self, image, table):
        with torch.no_grad():
            hidden = self.features(image)
        joined = torch.cat([hidden, self.table(table)], 1)
        return {"classes": self.first(joined), "unused": self.spare(joined), "value": self.second(joined).squeeze(1)}

    parts = {"table": nn.Linear(5, 2), "first": nn.Linear(5, 3), "second": nn.Linear(5, 1), "spare": nn.Linear(5, 2)}
    module = Function(forward, features=classifier(), **parts)
    x, y = (
        (rng.standard_normal((6, 2, 4, 4), "f"), rng.standard_normal((6, 5))),
        (rng.integers(3, size=6), rng.random(6)),
    )
    model, peer = (
        models.from_torch(module, x, optimizer={"": sgd(device), "first": sgd(device, 0.5), "second": None}),
        in_float64(module),
    )
    groups = [{"params": peer.table.parameters()}, {"params": peer.first.parameters(), "lr": 0.5}]
    outputs = peer(*doubles(x))
    loss = F.cross_entropy(outputs["classes"], torch.as_tensor(y[0])) + F.l1_loss(outputs["value"], *doubles(y[1]))
    assert_close(
        model.train_step(x, y, loss=["cross_entropy", None, "l1"]), peer_step(torch.optim.SGD(groups, 0.1), loss)
    )
    assert_same_state(model, peer, 1e-5)
    assert list(model(*x)) == ["classes", "unused", "value"]
    assert_same_outputs(model(*x), peer.eval()(*doubles(x)))


def test_a_relu_of_exactly_zero_passes_no_gradient(device):
    module = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2))
    nn.init.zeros_(module[0].bias)
    model = models.from_torch(module, np.zeros((1, 2)), optimizer=sgd(device))
    model.train_step(np.zeros((4, 2)), np.ones((4, 2)), loss="mse")
    assert model.state_dict()["0.bias"].tolist() == [0, 0, 0]


def drop_path(_, x):
    return x * x.new_empty(x.shape[0], 1, 1).bernoulli_(0.75).div_(0.75)


@pytest.mark.parametrize(
    ("random", "shared"),
    [(nn.Dropout(0.25), ()), (nn.Dropout1d(0.25), (2,)), (Function(drop_path), (1, 2))],
    ids=["values", "channels", "samples"],
)
def test_random_layers_drop_a_share_and_scale_the_rest(random, shared, device):
    """The gradient of a table that is added before the random layer shows one sample's mask."""
    module = Function(
        lambda self, x: self.random(x + self.table) if self.training else x,
        table=nn.Parameter(torch.zeros(8, 6)),
        random=random,
    )
    x = np.ones((1, 8, 6), "f")
    model, masks = models.from_torch(module, x, optimizer=sgd(device, 2**-20)), []
    for _ in range(40):
        model.load_state_dict({"table": np.zeros((8, 6))})
        model.train_step(x, -x, loss="l1")
        masks.append(model.state_dict()["table"] * -48 * 2**20)
    kept = np.array(masks) > 0
    assert_close(masks, kept / 0.75)
    assert (kept.min(shared) == kept.max(shared)).all()
    assert abs(kept.mean() - 0.75) < 4 * math.sqrt(0.25 * 0.75 / kept.min(shared).size)
    assert not kept.all()
    assert (model(x) == 1).all()


@pytest.mark.skipif(ON_CUDA, reason="a GPU's last bits may differ")
@pytest.mark.parametrize("kind", ["arrays", "loader", pytest.param("half", marks=pytest.mark.assumes("graph-1"))])
def test_fit_resumes_bit_for_bit(kind, device, data, tmp_path):
    first = models.from_torch(
        classifier(0.3), data[0], optimizer=mps.MPSNNOptimizerAdam(device, 0.01), half_precision=kind == "half"
    )
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.as_tensor, data)), 4, shuffle=True)

    def run(epochs, path, seed):
        model = copy.deepcopy(first)
        torch.manual_seed(seed)
        settings = {"batch_size": 4, "schedule": lambda step: 1 / (1 + step), "checkpoint": path, "progress": False}
        return model, model.fit(
            *[loader] if kind == "loader" else data, loss="cross_entropy", epochs=epochs, **settings
        )

    unbroken, history = run(3, None, 1)
    run(1, tmp_path / "run", 1)
    resumed, resumed_history = run(3, tmp_path / "run", 2)
    assert resumed_history == history
    assert same_bits(resumed, unbroken)
    assert not same_bits(first, unbroken)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["deepcopy", "pickle"]
)
def test_a_copy_goes_on_alone(duplicate, device, data):
    model = models.from_torch(classifier(0.3), data[0], optimizer=mps.MPSNNOptimizerAdam(device, 0.01))
    model.train_step(*data, loss="cross_entropy")
    other, before = duplicate(model), model(data[0])
    loss = other.train_step(*data, loss="cross_entropy")
    assert np.array_equal(model(data[0]), before)
    assert_close(model.train_step(*data, loss="cross_entropy"), loss)
    assert_close(model(data[0]), other(data[0]))


@under_switches("round-toward-zero")
def test_half_precision_keeps_gradients_that_would_vanish_or_overflow(device, data):
    module = classifier()
    start = module[0].weight.detach().numpy()
    for weight in (1e-7, 1e3):
        models_of = functools.partial(models.from_torch, module, data[0], optimizer=sgd(device, 0.1 / weight))
        single, half = models_of(), models_of(half_precision=True)
        for model in (single, half):
            model.train_step(*data, loss=models.Loss("cross_entropy", weight=weight))
        assert_close(half.state_dict()["0.weight"] - start, single.state_dict()["0.weight"] - start, 0.05)


@pytest.mark.assumes("graph-1")
def test_half_precision_never_keeps_an_overflow(device, data):
    x, y = data
    half = models.from_torch(classifier(), x, optimizer=sgd(device), half_precision=True)
    half.train_step(x, y, loss="cross_entropy")
    before, scale = copy.deepcopy(half), half.loss_scale
    assert math.isnan(half.train_step(x * 1e6, y, loss="cross_entropy"))
    assert same_bits(half, before)
    assert (half.steps, half.loss_scale) == (1, scale)

    half.optimizers[0].learning_rate = 1e-5
    assert math.isfinite(half.train_step(x, y, loss=models.Loss("cross_entropy", weight=1000)))
    assert half.steps == 2
    assert half.loss_scale < scale
    assert all(np.isfinite(values).all() for values in half.state_dict().values())


@pytest.mark.assumes("graph-1")
def test_a_diverged_run_keeps_its_last_good_checkpoint(device, data, tmp_path):
    model = models.from_torch(classifier(), data[0], optimizer=sgd(device))
    settings = {"loss": "mse", "epochs": 9, "checkpoint": tmp_path / "run", "progress": False}
    with pytest.raises(mps.MPSValueError, match="has the last good epoch"):
        model.fit(data[0], np.ones((10, 3)), schedule=lambda step: 1e30 if step else 1, **settings)
    assert all(np.isfinite(values).all() for values in checkpoint.read(tmp_path / "run").arrays.values())


def test_constants_follow_a_load_and_a_restore(tmp_path, rng):
    module = Function(lambda self, x: x * (self.spread + 1).rsqrt())
    module.register_buffer("spread", torch.full((3,), 3.0))
    model, x = models.from_torch(module, np.ones((1, 3))), np.ones((2, 3))
    assert_close(model(x), x / 2)
    checkpoint.save(tmp_path / "first", model)
    model.load_state_dict({"spread": [15, 15, 15]})
    assert_close(copy.deepcopy(model)(x), x / 4)
    assert_close(model(x), x / 4)
    checkpoint.restore(tmp_path / "first", model)
    assert_close(model(x), x / 2)


def test_another_size_of_input_takes_its_own_branch_and_the_same_weights(device, rng):
    module = Function(lambda self, x: self.conv(F.avg_pool2d(x, 2) if x.shape[-1] > 6 else x), conv=nn.Conv2d(2, 2, 3))
    small, large = rng.standard_normal((3, 2, 5, 5), "f"), rng.standard_normal((2, 2, 8, 10), "f")
    model = models.from_torch(module, small, optimizer=sgd(device))
    model.train_step(large, np.ones((2, 2, 2, 3)), loss="mse")
    module.load_state_dict({name: torch.as_tensor(values) for name, values in model.state_dict().items()})
    for x in (small, large):
        assert_same_outputs(model(x), module(torch.as_tensor(x)))


X, CLASSES = np.float32([[1, 2], [0, 1], [3, -1], [2, 2]]), np.array([0, 1, 1, 0])


def dense_model(device, outputs=1, **settings):
    dense = layers.FullyConnected(2, 2, weights=np.eye(2), optimizer=sgd(device, 0.5))
    return models.Model(lambda x: [mps.MPSCNNFullyConnectedNode(x, dense)] * outputs, **settings)


def test_each_of_several_losses_is_a_mean_over_its_own_predictions(device):
    (x,), classes = doubles(X), np.array([-100, -100, 1, 0])
    expected = F.cross_entropy(x, torch.as_tensor(classes)) + F.mse_loss(x, -x)
    score = dense_model(device, 2).evaluate(X, (classes, -X), loss=["cross_entropy", "mse"], batch_size=2)
    assert_close(score["loss"], expected.item())
    assert dense_model(device).train_step(X[:2], classes[:2], loss="cross_entropy") == 0
    with pytest.raises(mps.MPSTypeError, match="ignore_index is"):
        models.Loss("nll", ignore_index=[0, 1])


def test_ctrl_c_at_any_call_of_a_step_leaves_it_whole_or_undone(device):
    model, unbroken = (dense_model(device) for _ in range(2))
    settings, outcomes = {"loss": "cross_entropy", "weight_decay": 0.1}, []
    model.train_step(X, CLASSES, **settings)
    for nth in itertools.count(1):
        before = model.steps
        try:
            with ctrl_c_at(nth):
                model.train_step(X, CLASSES, **settings)
        except KeyboardInterrupt:
            outcomes.append(model.steps - before)
        else:
            break
    for _ in range(model.steps):
        unbroken.train_step(X, CLASSES, **settings)
    assert set(outcomes) == {0, 1}
    assert same_bits(model, unbroken)
    assert [layer.weight_decay for layer in model.layers.values()] == [0]


@pytest.mark.parametrize("half", [False, True])
def test_ctrl_c_just_after_a_commit_leaves_a_whole_step(half, device, monkeypatch):
    model, unbroken = (dense_model(device, half_precision=half) for _ in range(2))
    settings = {"loss": "cross_entropy", "weight_decay": 0.1, "schedule": lambda _: 0.5, "progress": False}
    commit, commits = mps.MPSCommandBuffer.commit, []

    def interrupted(commands):
        commits.append(commit(commands))
        if len(commits) == 1 + half:
            signal.raise_signal(signal.SIGINT)

    unbroken.fit(X, CLASSES, **settings)
    monkeypatch.setattr(mps.MPSCommandBuffer, "commit", interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, CLASSES, epochs=2, **settings)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    (layer,) = model.layers.values()
    assert (model.steps, layer.optimizer.learning_rate, layer.weight_decay) == (1, 0.5, 0)
    assert_close(model(X), unbroken(X))


def test_a_run_resumes_with_validation_and_in_half_precision(device, tmp_path):
    settings, half = {"loss": "nll", "checkpoint": tmp_path / "run"}, dense_model(device, half_precision=True)
    dense_model(device).fit(X, CLASSES, **settings)
    half.fit(X, CLASSES, epochs=2, validation=(X, CLASSES), **settings)
    assert half.loss_scale == 2**15
    single = dense_model(device)
    assert np.isnan(single.fit(X, CLASSES, epochs=3, **settings)["val_loss"]).tolist() == [True, False, True]
    assert single.loss_scale == 1


@pytest.mark.assumes("graph-1")
def test_a_last_step_that_ruins_the_weights_raises(device):
    with pytest.raises(mps.MPSValueError, match="the weights are not finite"):
        dense_model(device).fit(X, 1e9 * X, loss="mse", schedule=lambda _: 1e35)


def test_a_sampler_inside_a_batch_sampler_gets_a_new_epoch_in_each_fit(device, tmp_path):
    tools, model, epochs = torch.utils.data, dense_model(device), []
    pairs = [*zip(X, CLASSES, strict=True)]
    sampler = tools.DistributedSampler(pairs, 1, 0)
    sampler.generator = np.random.default_rng(0)  # only PyTorch's are saved
    for name in "ab":
        loader = tools.DataLoader(pairs, batch_sampler=tools.BatchSampler(sampler, 4, False))
        model.fit(loader, loss="nll", epochs=2, checkpoint=tmp_path / name)
        epochs.append(sampler.epoch)
    assert epochs == [1, 3]


@pytest.fixture
def tabular(device, rng):
    module, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), rng.standard_normal((7, 3), "f")
    return module, models.from_torch(module, x, optimizer=sgd(device)), x, rng.standard_normal((7, 4), "f")


def test_a_batch_normalization_never_trains_on_one_value(tabular):
    module, model, x, y = tabular
    with pytest.raises(mps.MPSValueError, match="must have at least 2"):
        model.train_step(x[:1], y[:1], loss="mse")
    model.fit(x, y, loss="mse", batch_size=3, shuffle=False, progress=False)
    peer = in_float64(module)
    optimizer = torch.optim.SGD(peer.parameters(), 0.1)
    for rows in (slice(3), slice(3, 7)):
        peer_step(optimizer, F.mse_loss(peer(*doubles(x[rows])), *doubles(y[rows])))
    assert_same_state(model, peer)


def test_a_table_of_mixed_columns_is_read_and_a_missing_value_is_refused(tabular):
    _, model, x, y = tabular
    table = pytest.importorskip("pandas").DataFrame({"a": x[:, 0], "b": x[:, 1] > 0, "c": np.arange(7)})
    assert_close(model(table), model(np.stack([x[:, 0], x[:, 1] > 0, np.arange(7)], 1)))
    table.loc[5, "a"] = np.nan
    with pytest.raises(mps.MPSValueError, match="x has NaN or infinity in sample 5"):
        model.fit(table, y, loss="mse", batch_size=2)
    assert model.steps == 0


def test_a_resume_keeps_the_programs_rate_and_never_only_discards_training(tabular, tmp_path, capsys):
    _, model, x, y = tabular
    settings = {"loss": "mse", "checkpoint": tmp_path / "run"}
    model.fit(x, y, **settings)
    model.optimizers[0].learning_rate, weights = 0, model.state_dict()["0.weight"]
    model.fit(x, y, epochs=2, **settings)
    assert np.array_equal(model.state_dict()["0.weight"], weights)
    assert "after epoch 1" in capsys.readouterr().err
    model.train_step(x, y, loss="mse")
    with pytest.raises(mps.MPSValueError, match="has finished its 2 epochs"):
        model.fit(x, y, epochs=2, **settings)
    assert model.steps == 3
