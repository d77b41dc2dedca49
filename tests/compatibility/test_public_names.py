"""The CLI's commands and flags, and the documented Python names, may grow but not change."""

import annotationlib
import importlib
import inspect
import pkgutil

import numpy as np
import pytest

from compatibility.adapter import list_cli_arguments
from compatibility.harness import assert_keys_match_snapshot, assert_values_match_snapshot, run_and_compare_keys

CLIENT_METHODS = (
    "set follow ticks wait contour stopping_on_exit deploy status touch_off tap move velocity retract stop reset "
    "load tare relight snapshot"
)
ARM_HOOKS = "prepare listen send halt close out_of_reach stop identify"
PCA_METHODS = "fit classify score predict predict_proba transform save load"
METRICS = (
    "mae r2 smape spatial_resolution sensitivity uniformity spatial_robustness lighting_robustness repeatability "
    "hysteresis SensitivityMap SpatialRobustness LightingRobustness"
)
CALLABLES = [
    "daemon.client:Client",
    *(f"daemon.client:Client.{name}" for name in CLIENT_METHODS.split()),
    "daemon.client:DaemonError",
    "daemon.devices.drivers:ArmDriver",
    *(f"daemon.devices.drivers:ArmDriver.{name}" for name in ARM_HOOKS.split()),
    "daemon.devices.drivers:CameraDriver",
    *(f"daemon.devices.drivers:CameraDriver.{name}" for name in ("read", "close", "settings")),
    "daemon.devices.drivers:Report",
    "realtime.types:Pose",
    "realtime.perception:perceive",
    "models.bundle:read_bundle",
    "models.runner:load_perception",
    "models.images:read_frame",
    "models.sim.shapes:load_shape",
    "models.sim.course:lay_course",
    "models.sim.lockstep:run_lap",
    "models.sim.contour:score_contour",
    "models.sim.contour:ContourScore",
    "models.pca.estimator:TouchPCA",
    *(f"models.pca.estimator:TouchPCA.{name}" for name in PCA_METHODS.split()),
    "training.tap_files:read_taps",
    *(f"tools.taceva.metrics:{name}" for name in METRICS.split()),
    "tools.taceva.variability:inter_sensor_variability",
    "tools.taceva.variability:Gap",
]
# The documentation passes the parameters of every other callable by position only, so their names may change.
KEYWORDS = {
    "daemon.client:Client": ["commands", "timeout_s", "key", "server_key"],
    "daemon.client:Client.wait": ["timeout_s"],
    "daemon.client:Client.snapshot": ["size_px"],
    "daemon.client:Client.load": ["bundle"],
    "daemon.devices.drivers:ArmDriver.prepare": ["clear_alarm"],
    "daemon.devices.drivers:ArmDriver.send": ["goal"],
    "daemon.devices.drivers:ArmDriver.out_of_reach": ["goal", "start"],
    "daemon.devices.drivers:CameraDriver": ["config", "size_px"],
    "models.sim.course:lay_course": ["seed"],
    "models.sim.lockstep:run_lap": ["seed"],
    "models.pca.estimator:TouchPCA.fit": ["taps", "y", "where"],
}


def test_cli_keeps_commands_flags_and_choices():
    commands = list_cli_arguments()
    choices = {name: {key: argument["choices"] for key, argument in commands[name].items()} for name in commands}
    assert_values_match_snapshot("cli-arguments", choices)


def test_cli_requires_no_new_argument():
    required = {
        name: sorted(key for key, argument in arguments.items() if argument["required"])
        for name, arguments in list_cli_arguments().items()
    }
    assert_values_match_snapshot("cli-required-arguments", required)


def test_python_names_keep_required_parameter_counts_and_tuple_fields():
    descriptions = {}
    for name in CALLABLES:
        function = pkgutil.resolve_name(f"thigmo.{name}")
        parameters = inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters
        assert set(KEYWORDS.get(name, ())) <= parameters.keys(), name
        required = [
            parameter
            for parameter in parameters.values()
            if parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        descriptions[name] = (
            {"fields": function._fields} if hasattr(function, "_fields") else {"required": len(required)}
        )
    assert_values_match_snapshot("python-names", descriptions)


def test_driver_attributes_and_errors_exist():
    drivers = importlib.import_module("thigmo.daemon.devices.drivers")
    assert issubclass(drivers.DeviceError, Exception)
    assert {"method", "following_speed_mm_s"} <= {*dir(drivers.ArmDriver), *inspect.get_annotations(drivers.ArmDriver)}
    assert pkgutil.resolve_name("thigmo.daemon.client:DaemonError")("busy", "text").code == "busy"
    assert callable(pkgutil.resolve_name("thigmo.tools.cli:main"))


@pytest.mark.usefixtures("golden")
def test_estimator_keeps_parameters_and_fitted_attributes():
    from thigmo.models.pca.estimator import TouchPCA
    from thigmo.training.tap_files import read_taps

    assert_values_match_snapshot("pca-default-parameters", TouchPCA().get_params())
    taps = read_taps("taps/tactip-v2-train.npz")
    model = TouchPCA().fit(taps.values, taps.what, where=taps.where)
    assert model.classes_.tolist() == [10, 20, 30, 40]
    assert model.sensitivity_.shape == (4, 5)
    assert model.predict_proba(taps.values).shape == (20, 4)
    assert model.transform(taps.values).shape[1] >= model.n_components_ >= 1
    assert model.fixation_ in taps.where


def test_metrics_keep_values_and_reasons():
    from thigmo.tools.taceva import metrics

    assert metrics.mae([1, 2], [2, 4]) == 1.5
    assert metrics.lighting_robustness(10, 1, 15, 3).value == pytest.approx(0.2)
    assert np.isnan(undefined := metrics.r2([1, 1], [1, 2]))
    assert undefined.reason


def test_edge_following_is_gymnasium_environment():
    import gymnasium

    from thigmo.training.edge_env import EdgeFollowing

    assert issubclass(EdgeFollowing, gymnasium.Env)


def test_service_install_keeps_keys_and_paths(tmp_path):
    run_and_compare_keys("service install", "--root", tmp_path)
    paths = (str(path.relative_to(tmp_path)) for path in tmp_path.glob("**/*thigmo*") if path.is_file())
    assert_keys_match_snapshot("service-files", dict.fromkeys(paths))
