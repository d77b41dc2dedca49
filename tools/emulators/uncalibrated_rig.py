"""An emulated rig for practising commissioning: a square on a tilted table, and a randomly misaligned sensor."""

import signal
import sys
from pathlib import Path

import msgspec

from thigmo.models.io.outputs import Outputs
from thigmo.models.sim.course import Clutter, lay_course
from thigmo.models.sim.rigs.conditions import Conditions, Misalignment
from thigmo.models.sim.shapes import SHAPES
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.rig_process import EmulatedHardware, launch_rig


def run_practice_rig(
    config_path: Path, outputs: Outputs, sensor: str, arm: ArmName, clutter: Clutter, seed: int, tip_number: int
) -> None:
    """Run the rig until a signal arrives, and write a daemon config for it to `config_path`.

    `seed` selects the scene and the misalignment, and `tip_number` another tip of the design `sensor`.
    """
    outputs.check(config_path)
    course = lay_course(SHAPES["square"], seed, clutter)
    conditions = Conditions(sensor, misalignment=Misalignment.sample(seed))
    with launch_rig(course, conditions, seed + tip_number, arm=arm) as hardware:
        outputs.write(config_path, format_config(hardware))
        print(f"The rig is running, and {config_path} points at it. Ctrl-C ends it.", file=sys.stderr, flush=True)
        signal.pause()


def format_config(hardware: EmulatedHardware) -> str:
    """Return the TOML config of a daemon that uses the camera and the arm of `hardware`."""
    header = 'format_version = 1\nsensor = "tactip"\ncalibration = "calibration.json"\n'
    return header + _format_table("camera", hardware.camera) + _format_table("arm", hardware.arm)


def _format_table(name: str, table: msgspec.Struct) -> str:
    """Return a TOML table of the fields that differ from their defaults."""
    lines = [f"\n[{name}]\n"]
    for field in msgspec.structs.fields(table):
        value = getattr(table, field.name)
        if value not in (field.default, {}):
            lines.append(f"{field.encode_name} = {msgspec.json.encode(value).decode()}\n")
    return "".join(lines)
