"""The estimate step of a tick: locate the edge in the robot's frame from each frame and the tip's pose in it."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.estimation.contour_tracer import ContourPoint, ContourTracer
from thigmo.realtime.estimation.occupancy_grid import OccupancyGrid
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.geometry.tip import DEFAULT_TIP, TipGeometry
from thigmo.realtime.types import Pose, Touch

# The time constants of the occupancy grid's decay, and of the filters on the surface height and the confidence.
_GRID_DECAY_S = 0.5
_HEIGHT_SMOOTHING_S = 0.5
_CONFIDENCE_SMOOTHING_S = 0.06
# The estimate is discarded after this long with no accepted frame.
_RESET_TIMEOUT_S = 2.5
# One frame counts for at most this much evidence.
_MAX_FRAME_WEIGHT_S = 0.05
_MAX_HEIGHT_ERROR_MM = 0.5
_MIN_FRAME_CONFIDENCE = 0.25
# A shallower contact does not locate the edge.
_MIN_INDENTATION_MM = 0.8
_MAX_COORDINATE = 1e6


class EdgeEstimate(NamedTuple):
    """A point on the edge, with the object toward `inward_deg`. Ahead means in the lap's direction."""

    x_mm: float
    y_mm: float
    surface_z_mm: float
    inward_deg: float
    # The capture time of the latest accepted frame.
    observed_s: float
    # The heading change over the next 3 mm, anticlockwise.
    heading_change_deg: float
    # The observed length of edge ahead. It is negative where the edge is extrapolated.
    ahead_mm: float
    # The recent frames' confidence times their agreement with earlier frames, from 0 to 1.
    confidence: float

    @property
    def inward(self) -> tuple[float, float]:
        """The unit normal that points into the object."""
        angle = math.radians(self.inward_deg)
        return math.cos(angle), math.sin(angle)

    def compute_offset_mm(self, x_mm: float, y_mm: float) -> float:
        """Return the signed distance of (`x_mm`, `y_mm`) from the edge, which is positive over the object."""
        inward_x, inward_y = self.inward
        return (x_mm - self.x_mm) * inward_x + (y_mm - self.y_mm) * inward_y


class EdgeCorrection(Protocol):
    """A perception back end's correction for a bias that depends on the tip's recent path."""

    def reset(self) -> None:
        """Clear the history. The estimator calls it whenever it discards its own."""

    def estimate_correction_mm(self, inward_deg: float, moved_mm: float, direction_sign: int) -> float:
        """Return the distance to subtract from `Touch.y_mm`. It is called for each frame that shows an edge.

        `inward_deg` is that edge's normal in the robot's frame, and `moved_mm` the tip's travel since the previous
        frame. `direction_sign` is 1 with the object on the left, otherwise -1.
        """


class EdgeEstimator:
    """Accumulates frames in an occupancy grid and traces the edge in it. Its attributes are read-only.

    `saliency`, `sensor_frame` and `edge_below_sensor` are those of the latest accepted frame. `latest_pose` and
    `latest_sensor_frame` are those of the latest frame, accepted or not.
    """

    def __init__(self, mounting: Mounting) -> None:
        self.mounting = mounting
        self.direction_sign = 1
        self.tip = DEFAULT_TIP
        self.saliency: Float32Array = np.zeros((self.tip.map_px, self.tip.map_px), np.float32)
        self.latest_pose = Pose(0.0, 0.0, 0.0, 0.0)
        self.sensor_frame = self.latest_sensor_frame = SensorFrame.from_pose(self.latest_pose, mounting)
        self.edge_below_sensor: EdgeEstimate | None = None
        self._correction: EdgeCorrection | None = None
        self._grid = OccupancyGrid()
        self._tracer = ContourTracer()
        self._surface_z_mm = 0.0
        self._confidence = 0.0
        # The edge's heading nearest to the steered pose, and below the sensor.
        self._steered_heading_rad = 0.0
        self._sensor_heading_rad = 0.0
        self._latest_frame_s = -math.inf
        self._accepted_frame_s = -math.inf
        self._compile_kernels()

    def set_direction(self, direction_sign: int) -> None:
        """Set the direction of travel: 1 with the object on the left, -1 with it on the right."""
        self.direction_sign = direction_sign

    def set_contact_model(self, tip: TipGeometry, correction: EdgeCorrection | None) -> None:
        """Use the `tip` and the `correction` of the perception back end that supplies the next frames."""
        if tip.map_px != self.tip.map_px:
            self.saliency = np.zeros((tip.map_px, tip.map_px), np.float32)
        self.tip = tip
        self._correction = correction

    def reset(self) -> None:
        """Discard the estimate and all evidence."""
        self.edge_below_sensor = None
        self._grid.clear()
        if self._correction:
            self._correction.reset()

    def ignore_frames_before(self, time_s: float) -> None:
        """Keep the estimate while the tip is lifted on purpose, and ignore frames captured up to `time_s`."""
        self._latest_frame_s = self._accepted_frame_s = time_s

    def update(self, touch: Touch, saliency: Float32Array | None, captured_s: float, pose: Pose) -> None:
        """Add a frame that was captured at `captured_s` with the tip at `pose`.

        With no `saliency` map, only the pose in `touch` locates the edge. Non-finite input is ignored.
        """
        if captured_s <= self._latest_frame_s or not all(map(math.isfinite, touch)):
            return
        if not all(abs(value) < _MAX_COORDINATE for value in pose):
            return
        sensor_frame = SensorFrame.from_pose(pose, self.mounting)
        if self._correction and touch.has_edge:
            touch = self._correct_touch(self._correction, touch, pose, sensor_frame)
        self.latest_pose, self.latest_sensor_frame = pose, sensor_frame
        elapsed_s = min(captured_s - self._latest_frame_s, _MAX_FRAME_WEIGHT_S)
        self._latest_frame_s = captured_s
        if self.edge_below_sensor and captured_s - self._accepted_frame_s > _RESET_TIMEOUT_S:
            self.reset()
        if self.edge_below_sensor is None or self._surface_z_mm - pose.z_mm < _MIN_INDENTATION_MM:
            if not touch.has_edge or touch.indentation_mm < _MIN_INDENTATION_MM:
                return
            self.reset()
            self._surface_z_mm = pose.z_mm + touch.indentation_mm
            # At any frame rate, the first frame must be enough evidence to trace an edge.
            elapsed_s = _MAX_FRAME_WEIGHT_S
        self._grid.move_centre(sensor_frame.x_mm, sensor_frame.y_mm, math.exp(-elapsed_s / _GRID_DECAY_S))
        agreement = self._grid.compare_frame(saliency, touch, sensor_frame, self._surface_z_mm - pose.z_mm, self.tip)
        confidence = touch.confidence * agreement
        if not math.isfinite(confidence):
            return
        self._confidence += (confidence - self._confidence) * -math.expm1(-elapsed_s / _CONFIDENCE_SMOOTHING_S)
        self._grid.add_frame(confidence * elapsed_s)
        if confidence < _MIN_FRAME_CONFIDENCE or not self._trace_edge(touch, sensor_frame):
            return
        self._update_surface_height(touch, pose, confidence, elapsed_s)
        self._accepted_frame_s = captured_s
        self.sensor_frame = sensor_frame
        self.saliency[:] = 0 if saliency is None else saliency
        point = self._tracer.find_nearest(pose.x_mm, pose.y_mm, self._sensor_heading_rad, self.direction_sign)
        self.edge_below_sensor = self._build_estimate(point)

    def find_nearest_edge(self, pose: Pose) -> EdgeEstimate | None:
        """Return the edge nearest to the steered `pose`, or None if no edge is known. Call it once in each tick."""
        if self.edge_below_sensor is None:
            return None
        point = self._tracer.find_nearest(pose.x_mm, pose.y_mm, self._steered_heading_rad, self.direction_sign)
        self._steered_heading_rad = point.heading_rad
        return self._build_estimate(point)

    def _correct_touch(self, correction: EdgeCorrection, touch: Touch, pose: Pose, sensor_frame: SensorFrame) -> Touch:
        inward_x, inward_y = sensor_frame.compute_inward_direction(touch.rz_deg)
        inward_deg = math.degrees(math.atan2(inward_y, inward_x))
        moved_mm = math.dist((pose.x_mm, pose.y_mm), (self.latest_pose.x_mm, self.latest_pose.y_mm))
        correction_mm = correction.estimate_correction_mm(inward_deg, moved_mm, self.direction_sign)
        return touch._replace(y_mm=touch.y_mm - correction_mm)

    def _update_surface_height(self, touch: Touch, pose: Pose, confidence: float, elapsed_s: float) -> None:
        error_mm = pose.z_mm + touch.indentation_mm - self._surface_z_mm
        error_mm = min(max(error_mm, -_MAX_HEIGHT_ERROR_MM), _MAX_HEIGHT_ERROR_MM)
        # The indentation is least reliable where the maximum depth differs from it, as beside a protruding distractor.
        consistency = 1 / (1 + ((touch.deepest_mm - touch.indentation_mm) / _MAX_HEIGHT_ERROR_MM) ** 2)
        self._surface_z_mm += error_mm * confidence * consistency * elapsed_s / _HEIGHT_SMOOTHING_S

    def _trace_edge(self, touch: Touch, sensor_frame: SensorFrame) -> bool:
        """Trace from the previous estimate, or failing that from this frame's pose. Return whether an edge is found."""
        x_mm, y_mm = sensor_frame.x_mm, sensor_frame.y_mm
        if self.edge_below_sensor:
            previous_heading_rad = math.radians(self.edge_below_sensor.inward_deg - 90)
            seed = self._tracer.find_nearest(x_mm, y_mm, previous_heading_rad, self.direction_sign)
            self._sensor_heading_rad = seed.heading_rad
            if self._tracer.trace(self._grid, seed.x_mm, seed.y_mm, seed.heading_rad):
                return True
        inward_x, inward_y = sensor_frame.compute_inward_direction(touch.rz_deg)
        self._sensor_heading_rad = heading_rad = math.atan2(-inward_x, inward_y)
        if self.edge_below_sensor is None:
            self._steered_heading_rad = heading_rad
        return self._tracer.trace(self._grid, x_mm - touch.y_mm * inward_x, y_mm - touch.y_mm * inward_y, heading_rad)

    def _build_estimate(self, point: ContourPoint) -> EdgeEstimate:
        return EdgeEstimate(
            x_mm=point.x_mm,
            y_mm=point.y_mm,
            surface_z_mm=self._surface_z_mm,
            inward_deg=wrap_deg(math.degrees(point.heading_rad) + 90),
            observed_s=self._accepted_frame_s,
            heading_change_deg=math.degrees(point.heading_change_rad),
            ahead_mm=point.ahead_mm,
            confidence=self._confidence,
        )

    def _compile_kernels(self) -> None:
        """Run every kernel once on a synthetic edge, so that none is compiled during a tick."""
        self.saliency[self.tip.map_px // 2 :] = 1
        touch = Touch(y_mm=0.0, rz_deg=0.0, indentation_mm=3.0, confidence=1.0, deepest_mm=3.0)
        self._grid.move_centre(0.0, 0.0, 1.0)
        self._grid.compare_frame(self.saliency, touch, self.sensor_frame, touch.indentation_mm, self.tip)
        self._grid.add_frame(1.0)
        self._tracer.trace(self._grid, 0.0, 0.0, math.pi)
        self._tracer.find_nearest(0.0, 0.0, 0.0, 1)
        self.reset()
