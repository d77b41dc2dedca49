"""The `thigmo` command: registers the sub-commands, and turns exceptions into messages and exit statuses."""

import signal
import sys

from cyclopts import App

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands import (
    bench,
    commissioning,
    ctl,
    daemon,
    data,
    evaluate,
    markers,
    pca,
    predict,
    recording,
    service,
    sim,
    taceva,
    train,
)
from thigmo.tools.commands.output import discard_closed_stdout

# The packages that only the `train` extra installs.
_TRAINING_PACKAGES = ("torch", "onnxscript", "gymnasium", "stable_baselines3", "huggingface_hub", "safetensors")
# A shell reports a process that a signal ended as this plus the signal's number.
_SIGNAL_EXIT_STATUS = 128

app = App(
    name="thigmo", help="Real-time control for robot touch.", help_format="plaintext", result_action="return_value"
)
app.command(bench.run_benchmarks, name="bench")
app.command(commissioning.calibrate, name="calibrate")
app.command(commissioning.collect, name="collect")
app.command(commissioning.doctor, name="doctor")
app.command(daemon.run_daemon, name="daemon")
app.command(predict.predict_poses, name="predict")
app.command(recording.export_recording, name="export")
app.command(recording.record_telemetry, name="record")
app.command(recording.replay_recording, name="replay")
app.command(recording.run_monitor, name="monitor")
app.command(recording.score_laps, name="score")
app.command(service.keygen, name="keygen")
app.command(sim.demo, name="demo")
evaluate.evaluate.command(markers.evaluate_markers, name="markers")
train.train.command(markers.train_markers, name="markers")
for group in (ctl.ctl, data.data, evaluate.evaluate, pca.pca, service.service, sim.sim, taceva.taceva, train.train):
    app.command(group)


def main() -> None:
    """Run the command line in `sys.argv`."""
    # Unwind the stack on SIGTERM as on Ctrl-C, so that child processes are stopped and reaped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_SIGNAL_EXIT_STATUS + number))
    try:
        app()
    except (ThigmoError, OSError) as error:
        if isinstance(error, BrokenPipeError) and discard_closed_stdout():
            sys.exit(_SIGNAL_EXIT_STATUS + signal.SIGPIPE)
        sys.exit(f"thigmo: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_PACKAGES:
            raise
        sys.exit(f'thigmo: this command needs {error.name}; in a checkout of thigmo, run pip install ".[train]"')
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_EXIT_STATUS + signal.SIGINT)
    finally:
        # Flush here, because Python prints an error if its own flush at exit meets a closed pipe.
        try:
            sys.stdout.flush()
        except BrokenPipeError:
            discard_closed_stdout()
