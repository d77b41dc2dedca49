"""`thigmo daemon`: run the control daemon in the foreground."""

from contextlib import ExitStack
from pathlib import Path

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import BundlePath, ControllerOption, Flag, PcaPath


def run_daemon(
    *,
    config: Path | None = None,
    sim: Flag = False,
    replay: Path | None = None,
    bundle: BundlePath = None,
    pca: PcaPath = None,
    regressor: Path | None = None,
    controller: ControllerOption | None = None,
    commands: str | None = None,
    telemetry: str | None = None,
) -> None:
    """Run the control daemon until SIGTERM or Ctrl-C.

    Parameters
    ----------
    config
        The TOML config file. The other options override it.
    sim
        Start the simulated rig, and use it instead of any configured arm and camera.
    replay
        A directory of images or a video to play in a loop, with no arm.
    regressor
        A regressor.onnx from `thigmo taceva report`, to publish the contact's position and force.
    commands
        The endpoint to receive commands on: ipc://PATH, or tcp://ADDRESS:PORT if the config has keys.
    telemetry
        The endpoint to publish telemetry on.
    """
    from msgspec.structs import replace

    from thigmo.daemon.config.loader import get_state_directory, read_config
    from thigmo.daemon.config.schema import Config, ReplayConfig
    from thigmo.daemon.supervisor.main import serve

    if sim and replay:
        raise ThigmoError("give --sim or --replay, not both")
    settings = read_config(config) if config else Config()
    endpoints = replace(
        settings.endpoints,
        commands=commands or settings.endpoints.commands,
        telemetry=telemetry or settings.endpoints.telemetry,
    )
    following = replace(settings.following, controller=controller or settings.following.controller)
    model_options = {"bundle": bundle, "pca": pca, "regressor": regressor}
    model_paths = {key: str(path.absolute()) for key, path in model_options.items() if path}
    settings = replace(settings, endpoints=endpoints, following=following, **model_paths)
    if replay:
        replay_config = ReplayConfig(str(replay.absolute()), settings.replay.fps if settings.replay else None)
        settings = replace(settings, replay=replay_config, camera=None, arm=None, force=None, limits=None)
    with ExitStack() as cleanup:
        if sim:
            from thigmo.tools.emulators.rig_process import start_default_rig

            # A separate state directory keeps a bundle that is deployed in simulation from loading on a real rig.
            state_directory = get_state_directory(settings) / "sim"
            settings = replace(start_default_rig(settings, cleanup), state_dir=str(state_directory))
        serve(settings)
