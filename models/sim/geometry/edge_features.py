"""The features whose pose a sensor estimates, in the sensor's frame: edges, corners and surfaces."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.geometry.tip import TIP_RADIUS_MM

# Rz is the mean gradient over this circle, so that it changes smoothly as the sensor passes a corner.
_GRADIENT_PROBES_MM = make_regular_polygon(12, 2.0)
# The half-length of a feature, which extends well beyond the tip.
_EXTENT_MM = 45.0


class EdgePose(NamedTuple):
    # The signed distance from the edge to the sensor's axis. It is positive over the object.
    y_mm: float
    rz_deg: float
    indentation_mm: float


# The label of a scene that has no edge.
NO_EDGE = EdgePose(y_mm=99.0, rz_deg=0.0, indentation_mm=0.0)


def transform_edge(outline_mm: Float64Array, y_mm: float, rz_deg: float) -> Float64Array:
    """Move an outline whose edge passes through the origin, with its body toward +y, to the pose (`y_mm`, `rz_deg`)."""
    return (outline_mm - (0.0, y_mm)) @ make_rotation_matrix(-rz_deg)


def make_straight_edge(y_mm: float, rz_deg: float, indentation_mm: float) -> Solid:
    """Return a slab whose edge has the pose (`y_mm`, `rz_deg`), and which indents the tip by `indentation_mm`."""
    slab = np.array([[-1, 0], [1, 0], [1, 2], [-1, 2]]) * _EXTENT_MM
    return Solid(transform_edge(slab, y_mm, rz_deg), indentation_mm)


def make_bent_edge(turn_deg: float, radius_mm: float, along_mm: float) -> Float64Array:
    """Return the outline of an edge that bends toward its body by `turn_deg`, on an arc of `radius_mm`.

    The origin is on the edge, `along_mm` past the middle of the arc. There, the body is toward +y.
    """
    arc_point_count = 1 if radius_mm == 0 or turn_deg == 0 else 12
    arc_rad = np.linspace(0, math.radians(turn_deg) / 2, arc_point_count)
    half_arc = math.copysign(radius_mm, turn_deg) * np.column_stack([np.sin(arc_rad), 1 - np.cos(arc_rad)])
    right_half = np.vstack([half_arc, half_arc[-1] + _EXTENT_MM * make_rotation_matrix(turn_deg / 2)[0]])
    edge = np.vstack([right_half[:0:-1] * (-1, 1), right_half])

    lengths_mm = np.cumsum([0, *np.hypot(*np.diff(edge, axis=0).T)])
    probe_lengths_mm = lengths_mm[-1] / 2 + along_mm + [0, 0.01]
    origin, ahead = np.transpose([np.interp(probe_lengths_mm, lengths_mm, axis) for axis in edge.T])
    tangent_x, tangent_y = ahead - origin
    heading_deg = math.degrees(math.atan2(tangent_y, tangent_x))
    back_corners = [(edge[-1, 0], 2 * _EXTENT_MM), (edge[0, 0], 2 * _EXTENT_MM)]
    return np.asarray((np.vstack([edge, back_corners]) - origin) @ make_rotation_matrix(-heading_deg))


def compute_edge_pose(edge: Solid) -> EdgePose:
    """Return the true pose of `edge`: y is the signed distance to its outline, and Rz is that distance's gradient."""
    body = shapely.Polygon(edge.outline_mm)
    probes = np.vstack([[0.0, 0.0], _GRADIENT_PROBES_MM])
    is_inside = shapely.contains_xy(body, *probes.T)
    distances_mm = shapely.distance(body.exterior, shapely.points(probes)) * np.where(is_inside, 1, -1)
    gradient_right, gradient_down = distances_mm @ probes
    return EdgePose(float(distances_mm[0]), math.degrees(math.atan2(gradient_right, gradient_down)), edge.top_mm)


def make_surface(tilt_deg: float, uphill_deg: float, depth_mm: float) -> Solid:
    """Return a plane that rises at `tilt_deg` toward `uphill_deg`, and indents the tip `depth_mm` along its normal."""
    tilt_rad = math.radians(tilt_deg)
    slope_x, slope_y = (math.tan(tilt_rad) * make_rotation_matrix(uphill_deg)[0]).tolist()
    top_mm = TIP_RADIUS_MM - (TIP_RADIUS_MM - depth_mm) / math.cos(tilt_rad)
    return Solid(make_regular_polygon(4, _EXTENT_MM), top_mm, Relief(slope_x=slope_x, slope_y=slope_y))
