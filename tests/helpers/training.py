"""Helpers for the tests of training."""

from rich.progress import Progress

from thigmo.models.bundle import read_bundle

NO_PROGRESS = Progress(disable=True)


def list_changed_networks(bundle_directory, base_directory=None):
    """Return the names of the networks that differ from those of the base bundle, by default the shipped one."""
    networks = read_bundle(bundle_directory).networks
    base_networks = read_bundle(base_directory).networks
    return [name for name in networks if networks[name] != base_networks[name]]


def create_context(checkpoint_directory, *, interrupt_after_checkpoint=False):
    """Return a `TrainingContext`, which can raise `InterruptedError` once it has written its first checkpoint."""
    from thigmo.training.engine.context import TrainingContext

    class InterruptedContext(TrainingContext):
        def save(self, stage, state):
            super().save(stage, state)
            raise InterruptedError

    context_class = InterruptedContext if interrupt_after_checkpoint else TrainingContext
    return context_class(0, "cpu", NO_PROGRESS, checkpoint_directory)
