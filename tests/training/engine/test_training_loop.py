import pytest
import torch
from torch import nn

from helpers.training import create_context
from thigmo.realtime.errors import ThigmoError
from thigmo.training.engine.optimizers import OptimizerKind, OptimizerSpec
from thigmo.training.engine.training_loop import optimize
from thigmo.training.saliency.pipeline_common import TrainingOptions
from thigmo.training.saliency.simulated_stages import SaliencyOptions
from thigmo.training.taceva.pipeline import TacevaTrainingOptions


def fit_identity(context, kind=OptimizerKind.MUON, loss_gain=1.0):
    """Train a linear layer to copy its input, and return its weights."""
    context.make_rng("weights")
    layer = nn.Linear(3, 3)

    def compute_losses(rng):
        inputs = context.to_tensor(rng.normal(size=(64, 3)))
        return {"mse": loss_gain * (layer(inputs) - inputs).square().mean()}

    optimize(context, "identity", [OptimizerSpec(layer, 0.1, kind)], compute_losses, step_count=60)
    return layer.weight


@pytest.mark.slow
@pytest.mark.parametrize("kind", OptimizerKind)
def test_interrupted_training_converges_to_the_same_weights(tmp_path, kind):
    uninterrupted = create_context(tmp_path / "uninterrupted")
    expected = fit_identity(uninterrupted, kind)
    with pytest.raises(InterruptedError):
        fit_identity(create_context(tmp_path / "resumed", interrupt_after_checkpoint=True), kind)
    resumed = create_context(tmp_path / "resumed")

    assert torch.equal(fit_identity(resumed, kind), expected)
    assert resumed.resumed
    assert resumed.curves == uninterrupted.curves
    assert (expected - torch.eye(3)).abs().max() < 0.2


@pytest.mark.slow
def test_non_finite_loss_stops_training(tmp_path):
    with pytest.raises(ThigmoError, match="identity diverged at step 1"):
        fit_identity(create_context(tmp_path), loss_gain=float("nan"))


def test_damaged_checkpoint_is_named(tmp_path):
    context = create_context(tmp_path)
    context.save("posenet", {"curve": []})
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ThigmoError, match=f"{path.name} is damaged"):
        context.load("posenet")


def test_checkpoint_of_other_inputs_is_not_loaded(tmp_path):
    context = create_context(tmp_path)
    context.save("posenet", {"curve": []})
    context.extend_checkpoint_key(TrainingOptions(steps=2))
    assert context.load("posenet") is None
    assert not context.resumed


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (TrainingOptions(steps=3), "Method(arch='compact', adversarial=None, steps=3, batch=64)"),
        (SaliencyOptions(), "Saliency(target='edge', noise='mixed', edges='all')"),
        (TacevaTrainingOptions("compact", "none", 2), "Recipe(architecture='compact', weights='none', epochs=2)"),
    ],
)
def test_checkpoint_key_keeps_its_stored_format_and_has_every_option(options, expected):
    assert options.format_checkpoint_key() == expected
    assert expected.count("=") == len(options)
