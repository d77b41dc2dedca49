"""Solids, and their transformation from the robot's frame to the sensor's."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.types import Pose


class Relief(NamedTuple):
    """The shape of a solid's top face about the point (`x_mm`, `y_mm`): the sum of a ramp, a cone and a paraboloid."""

    x_mm: float = 0.0
    y_mm: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0
    # The height falls by `taper` times the distance from the point, and by `curve_per_mm` times its square.
    taper: float = 0.0
    curve_per_mm: float = 0.0


LEVEL = Relief()


class Solid(NamedTuple):
    """A vertical prism, whose top face has the height `top_mm` at the point of its `relief`.

    In the robot's frame, `top_mm` is a z coordinate. In the sensor's frame, the outline's axes are the image's
    (right, down) and `top_mm` is the height above the tip's apex, which is the indentation.
    """

    outline_mm: Float64Array
    top_mm: float
    relief: Relief = LEVEL

    def transform(self, map_points: Callable[[Float64Array], Float64Array], rise_mm: float = 0.0) -> Solid:
        """Return the solid raised by `rise_mm`, after `map_points` translates, rotates or reflects its (x, y) rows."""
        relief = self.relief
        if relief != LEVEL:
            point = (relief.x_mm, relief.y_mm)
            uphill_point = (relief.x_mm + relief.slope_x, relief.y_mm + relief.slope_y)
            (x_mm, y_mm), (uphill_x_mm, uphill_y_mm) = map_points(np.array([point, uphill_point])).tolist()
            relief = relief._replace(x_mm=x_mm, y_mm=y_mm, slope_x=uphill_x_mm - x_mm, slope_y=uphill_y_mm - y_mm)
        return Solid(map_points(self.outline_mm), self.top_mm + rise_mm, relief)


def to_image_axes(vectors: Float64Array, r_deg: float) -> Float64Array:
    """Return the (x, y) rows of `vectors` along the image's axes (right, down), for a sensor with the yaw `r_deg`.

    The camera faces down, so at zero yaw the robot's +x is right in the image and its +y is up.
    """
    return vectors @ make_rotation_matrix(-r_deg) * (1.0, -1.0)


def to_sensor_frame(solids: Iterable[Solid], pose: Pose) -> list[Solid]:
    """Return `solids` in the frame of a sensor at `pose`, omitting level ones that are below its apex."""
    return [
        solid.transform(lambda points: to_image_axes(points - (pose.x_mm, pose.y_mm), pose.r_deg), -pose.z_mm)
        for solid in solids
        if solid.top_mm > pose.z_mm or solid.relief != LEVEL
    ]
