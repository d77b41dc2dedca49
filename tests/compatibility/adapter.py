"""The only module of this directory that imports undocumented names. A refactoring may edit it, and no other."""

import msgspec

from helpers.cli import run_cli
from helpers.dataset_writers import simulate_taps, write_gym
from helpers.processes import THIGMO as EXECUTABLE
from thigmo.daemon.config.loader import read_calibration, read_config
from thigmo.models.bundle import read_bundle
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.types import Wrench
from thigmo.tools.cli import app
from thigmo.tools.commissioning.point_teaching import TaughtPoints
from thigmo.tools.emulators.rig_thread import RigThread

__all__ = ["EXECUTABLE", "run_cli"]


class _RigWithForceSensor(EdgeFollowingRig):
    def read_wrench(self):
        return Wrench(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


def start_emulated_rig():
    """Return the config tables of an emulated rig with an uncluttered square, and a function that closes the rig."""
    rig = RigThread(_RigWithForceSensor(lay_course(load_shape("square"), 0, "none"), Conditions(), 0))
    hardware = msgspec.to_builtins(rig.hardware)
    return {table: hardware[table] for table in ("arm", "camera", "force")}, rig.close


def write_paired_data_set(directory):
    """Write 130 simulated contacts with their depth images, in Tactile Gym's layout."""
    write_gym(directory, simulate_taps(130))


def decode_config(path):
    return _convert_to_json_types(read_config(path))


def decode_calibration(path):
    return _convert_to_json_types(read_calibration(path))


def decode_taught_points(path):
    return _convert_to_json_types(msgspec.json.decode(path.read_bytes(), type=TaughtPoints))


def encode_bundle(directory):
    """Return the files, by name, that the product writes for the bundle in `directory`."""
    return read_bundle(directory).serialize_files()


def compute_bundle_checksum(directory=None):
    return read_bundle(directory).checksum


def restore_trainable_weights(directory):
    """Load each network as fine-tuning does, and return the number of parameters of each."""
    from thigmo.training.saliency import pipeline_common

    bundle = read_bundle(directory)
    networks = {name: pipeline_common.load_network(bundle, name) for name in ("condepnet", "tacsalnet")}
    networks["posenet"] = pipeline_common.load_posenet(bundle)
    return {name: sum(value.numel() for value in network.parameters()) for name, network in networks.items()}


def get_architecture(directory, network_name):
    from thigmo.training.saliency import pipeline_common

    return pipeline_common.get_architecture(read_bundle(directory), network_name)


def list_cli_arguments(group=app, prefix=""):
    """Return, for each command, its flags and its positional arguments by index."""
    commands = {}
    for name in group:
        if name.startswith("-"):
            continue
        if group[name].default_command is None:
            commands |= list_cli_arguments(group[name], f"{prefix}{name} ")
            continue
        arguments = commands[prefix + name] = {}
        for argument in group[name].assemble_argument_collection():
            if argument.children or not argument.parse:
                continue
            flags = [flag for flag in argument.names if flag.startswith("--")]
            for key in flags or [f"positional {argument.index}"]:
                arguments[key] = {
                    "required": bool(argument.required),
                    "choices": dict.fromkeys(argument.get_choices() or (), True),
                }
    return commands


def _convert_to_json_types(value):
    return msgspec.json.decode(msgspec.json.encode(value))
