"""The edge-following rig: a TacTip on an arm, above an object and its distractors."""

import copy
import math
from functools import partial
from itertools import compress

import cv2
import numpy as np
import shapely
from msgspec.structs import replace

from thigmo.models.sim.course import Course
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.geometry.solids import Solid, to_sensor_frame
from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_Z_MM, Conditions, compute_shape_origin_mm
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import find_sensor, sample_unit
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.geometry.tip import TIP_RADIUS_MM
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.types import Pose

_START_CLEARANCE_MM = 4.0


class EdgeFollowingRig(SimulatedRig):
    """Starts above the start point of `course` with the yaw `yaw_deg`. `seed` selects the sensor unit and its noise."""

    def __init__(self, course: Course, conditions: Conditions, seed: int, yaw_deg: float = 0.0) -> None:
        # A separate random stream, so that no rig has a sensor unit that training sampled.
        rng = np.random.default_rng([seed, 1])
        sensor = sample_unit(find_sensor(conditions.sensor), rng)
        self._preprocessing = sensor.preprocessing
        self._skin = Skin(sensor.layout, sensor.mechanics)
        self._camera = PinCamera(sensor, rng)

        origin_mm = compute_shape_origin_mm(course)
        self.set_solids([solid.transform(partial(np.add, origin_mm), TABLE_Z_MM) for solid in course.solids])
        start_x_mm, start_y_mm = (course.start_mm + origin_mm).tolist()
        start = Pose(start_x_mm, start_y_mm, TABLE_Z_MM + _START_CLEARANCE_MM, yaw_deg)
        super().__init__(start, conditions)
        self._drag = Drag()
        self._previous_pose = self.sensor_pose

        # Compile every kernel now, or the first contact would stall the camera.
        pins_px, _ = self._skin.simulate_contact(self._find_nearby_solids(start._replace(z_mm=TABLE_Z_MM - 1)), Drag())
        self._camera.render(pins_px)

    @property
    def penetration_mm(self) -> float:
        """The greatest overlap of a level-topped solid with the undeformed dome, along the dome's normal."""
        pose = self.sensor_pose
        axis = shapely.Point(pose.x_mm, pose.y_mm)
        center_z_mm = pose.z_mm + TIP_RADIUS_MM
        distances_mm = (
            math.hypot(shapely.Polygon(solid.outline_mm).distance(axis), max(center_z_mm - solid.top_mm, 0.0))
            for solid in self.solids
        )
        return max(TIP_RADIUS_MM - min(distances_mm, default=math.inf), 0.0)

    def set_solids(self, solids: list[Solid]) -> None:
        """Replace the scene with `solids`, which are in the robot's frame."""
        self.solids = solids
        self._box_minima_mm = np.reshape([solid.outline_mm.min(axis=0) for solid in solids], (-1, 2))
        self._box_maxima_mm = np.reshape([solid.outline_mm.max(axis=0) for solid in solids], (-1, 2))

    def calibrate_sensor(self) -> Sensor:
        """Return the sensor with its reference frame, and its mean deformation on an edge at four angles."""
        # A copy leaves the rig's own noise sequence unchanged.
        camera = copy.deepcopy(self._camera)
        depth_mm = FOLLOWING.indentation_mm or 0.0
        monitor = SkinMonitor(replace(PROFILES["tactip"].sensor, preprocessing=self._preprocessing))
        edge_scenes = [[make_straight_edge(0, rz_deg, depth_mm)] for rz_deg in range(0, 360, 90)]
        deformations = []
        for solids in ([], *edge_scenes):
            pins_px, _ = self._skin.simulate_contact(solids, Drag())
            monitor.process_frame(self._render_pins(camera, pins_px), None, None)
            deformations.append(monitor.deformation)
        deformation_per_mm = sum(deformations) / len(edge_scenes) / depth_mm
        return replace(monitor.sensor, reference=monitor.reference, deformation_per_mm=deformation_per_mm)

    def _render_frame(self, pose: Pose) -> Image:
        drag = self._drag.advance(self._previous_pose, pose)
        pins_px, self._drag = self._skin.simulate_contact(self._find_nearby_solids(pose), drag)
        self._previous_pose = pose
        return self._render_pins(self._camera, pins_px)

    def _render_pins(self, camera: PinCamera, pins_px: Float64Array) -> Image:
        pixels = camera.render(pins_px)
        return np.asarray(cv2.flip(pixels, 1), np.uint8) if self.conditions.misalignment.mounting.mirrored else pixels

    def _find_nearby_solids(self, pose: Pose) -> list[Solid]:
        """Return, in the sensor's frame, the solids whose bounding boxes are within the tip's radius of `pose`."""
        axis_mm = (pose.x_mm, pose.y_mm)
        gaps_mm = np.maximum(self._box_minima_mm - axis_mm, axis_mm - self._box_maxima_mm).max(axis=1)
        return to_sensor_frame(compress(self.solids, gaps_mm < TIP_RADIUS_MM), pose)
