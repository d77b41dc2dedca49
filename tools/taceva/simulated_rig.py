"""Runs a simulated sensor with its own daemon, and applies the changes of setup that an operator would make."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from thigmo.daemon.client import Client
from thigmo.daemon.config.calibration import Calibration, ReferenceEdge
from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config, ForceConfig
from thigmo.daemon.launcher import launch_daemon
from thigmo.models.sim.elastomer.renderer import Grating
from thigmo.models.sim.elastomer.specs import PADS, PadName
from thigmo.models.sim.rigs.conditions import TABLE_X_MM, TABLE_Y_MM, TABLE_Z_MM, Conditions
from thigmo.models.sim.rigs.indentation import IndentationRig
from thigmo.realtime.config.mounting import Mounting
from thigmo.tools.emulators.lockstep_client import LockstepClient
from thigmo.tools.emulators.rig_process import (
    SHARED_CPU_LOOP_CONFIG,
    TIMEOUT_MARGIN_S,
    EmulatedHardware,
    add_timeout_margin,
)
from thigmo.tools.emulators.rig_thread import RigThread
from thigmo.tools.taceva.protocols import FixtureSetup

# The frame rate is a GelSight Mini's.
CONDITIONS = Conditions(frame_rate_hz=15.0)
# A lock-step client opens no device, so this address is never used.
_UNUSED_ADDRESS = "lock-step"


def create_indentation_rig(design: PadName, unit_number: int) -> IndentationRig:
    """Return a simulated rig that carries unit `unit_number` of the sensor `design`. The number seeds its noise."""
    return IndentationRig(PADS[design].make_unit(unit_number), unit_number, CONDITIONS)


def build_pad_config(rig: IndentationRig, hardware: EmulatedHardware | None) -> Config:
    """Return a calibrated config for `rig`, whose devices are `hardware`. With None, it is for a lock-step client."""
    hardware = hardware or EmulatedHardware(
        ArmConfig(_UNUSED_ADDRESS),
        CameraConfig(_UNUSED_ADDRESS),
        rig.calibrate_sensor(),
        force=ForceConfig(_UNUSED_ADDRESS),
    )
    edge = ReferenceEdge((TABLE_X_MM, TABLE_Y_MM), (TABLE_X_MM, 10.0), TABLE_Z_MM)
    delay_s = rig.conditions.camera_delay_s
    return Config(
        sensor=rig.pad.profile,
        calibration=Calibration(1, rig.pad.profile, rig.limits.workspace, Mounting(), delay_s, edge, hardware.sensor),
        loop=SHARED_CPU_LOOP_CONFIG,
        camera=CameraConfig(hardware.camera.source, delay_s=delay_s),
        arm=hardware.arm,
        force=hardware.force,
        limits=rig.limits,
    )


@contextmanager
def launch_simulated_rig(
    rig: IndentationRig, scenes: tuple[str, ...], lock_step: bool
) -> Iterator[tuple[Client, Callable[[FixtureSetup], None]]]:
    """Yield a client that controls `rig`, and a function that applies a setup to it.

    `scenes` names the simulator's lights, by index. With `lock_step`, the control loop runs in this process.
    """

    def apply_setup(setup: FixtureSetup) -> None:
        rig.camera.set_lighting(scenes.index(setup.scene) if setup.scene in scenes else None)
        grating = setup.grating
        rig.grating = Grating("dot" in grating.pattern, grating.spacing_mm) if grating else None

    if lock_step:
        yield LockstepClient(build_pad_config(rig, None), rig), apply_setup
        return
    with ExitStack() as cleanup:
        rig_thread = cleanup.enter_context(closing(RigThread(rig)))
        config = add_timeout_margin(build_pad_config(rig, rig_thread.hardware), TIMEOUT_MARGIN_S)
        client, _ = cleanup.enter_context(launch_daemon(config))
        yield client, lambda setup: rig_thread.call(apply_setup, setup)
