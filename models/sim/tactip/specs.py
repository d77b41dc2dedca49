"""The simulated TacTip designs. `thigmo sim fit` estimates their layouts and mechanics from real images."""

import msgspec
import numpy as np

from thigmo.models.sim.tactip.skin_model import HexagonalLayout, Mechanics
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError


class TacTipSpec(msgspec.Struct, frozen=True):
    layout: HexagonalLayout
    mechanics: Mechanics
    pin_radius_px: float
    rim_radius_px: float
    preprocessing: Preprocessing


SENSORS = {
    "tactip-331": TacTipSpec(
        layout=HexagonalLayout(
            lattice="rings",
            rings=10,
            centre_x_px=304.0,
            centre_y_px=248.8,
            radius_px=167.7,
            turn_deg=-0.26,
            distortion=-0.053,
        ),
        mechanics=Mechanics(
            reach_deg=62.1,
            drape_mm=2.19,
            near_mm=2.98,
            far_mm=13.3,
            lean_near_px=53.5,
            lean_far_px=396.0,
            zoom_per_mm=-0.113,
            swell_per_mm=-0.0756,
            foreshortening=-0.178,
            drag_near_px_per_mm=2.3,
            drag_far_px_per_mm=40.0,
            slip_mm=0.876,
            twist_gain=0.0227,
        ),
        pin_radius_px=5.4,
        rim_radius_px=209.0,
        preprocessing=Preprocessing(),
    ),
    "tactip-127": TacTipSpec(
        layout=HexagonalLayout(
            lattice="hexagon",
            rings=6,
            centre_x_px=316.7,
            centre_y_px=260.9,
            radius_px=98.5,
            turn_deg=29.3,
            distortion=0.325,
        ),
        mechanics=Mechanics(
            reach_deg=53.1,
            drape_mm=1.44,
            near_mm=2.55,
            far_mm=14.0,
            lean_near_px=14.0,
            lean_far_px=76.2,
            zoom_per_mm=0.0191,
            swell_per_mm=0.0037,
            foreshortening=-0.133,
            drag_near_px_per_mm=0.983,
            drag_far_px_per_mm=21.1,
            slip_mm=1.05,
            twist_gain=0.0909,
        ),
        pin_radius_px=3.2,
        rim_radius_px=125.0,
        preprocessing=Preprocessing(crop_px=(190, 132, 446, 388)),
    ),
}


def find_sensor(name: str) -> TacTipSpec:
    """Return the design `name`. Raise `ThigmoError` if it is not in `SENSORS`."""
    if name not in SENSORS:
        raise ThigmoError(f"there is no simulated sensor {name!r}; choose from {', '.join(SENSORS)}")
    return SENSORS[name]


def sample_unit(sensor: TacTipSpec, rng: np.random.Generator) -> TacTipSpec:
    """Return a unit of the design `sensor`: slightly off centre, with its skin's constants within 10%."""
    layout = msgspec.structs.replace(
        sensor.layout,
        centre_x_px=sensor.layout.centre_x_px + rng.normal(0, 0.7),
        centre_y_px=sensor.layout.centre_y_px + rng.normal(0, 0.7),
        radius_px=sensor.layout.radius_px * rng.normal(1, 0.003),
        turn_deg=sensor.layout.turn_deg + rng.normal(0, 0.5),
    )
    constants = msgspec.structs.asdict(sensor.mechanics)
    sampled = {name: value * rng.uniform(0.9, 1.1) for name, value in constants.items() if name != "reach_deg"}
    mechanics = msgspec.structs.replace(sensor.mechanics, **sampled)
    pin_radius_px = sensor.pin_radius_px * rng.uniform(0.92, 1.08)
    return msgspec.structs.replace(sensor, layout=layout, mechanics=mechanics, pin_radius_px=pin_radius_px)
