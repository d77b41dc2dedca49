"""The TacEva rig: an elastomer pad on the arm, above a ball or a grating that is mounted on a force sensor."""

import math

import numpy as np
from msgspec.structs import replace

from thigmo.models.sim.elastomer.dome import DomeCamera
from thigmo.models.sim.elastomer.gel import GelCamera
from thigmo.models.sim.elastomer.renderer import Grating, PadCamera, PadContact
from thigmo.models.sim.elastomer.specs import PadSpec
from thigmo.models.sim.geometry.solids import to_image_axes
from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.models.sim.rigs.conditions import TABLE_X_MM, TABLE_Y_MM, TABLE_Z_MM, Conditions
from thigmo.models.sim.tactip.skin_model import Drag
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.limits import Limits, Workspace
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.types import Pose, Wrench

# The force sensor's errors. The noise is the standard deviation of each reading, at 250 Hz.
_NOISE_N = 0.003
_OFFSET_N = (0.4, -0.7, -2.3)
_DRIFT_N_S = 2e-5
# These are relative to the normal stiffness under the ball.
_GRATING_STIFFNESS_RATIO = 2.5
_SHEAR_STIFFNESS_RATIO = 0.7
_START_CLEARANCE_MM = 2.0
# The lever arm of lateral forces about the force sensor.
_BALL_HEIGHT_M = 0.03


class IndentationRig(SimulatedRig):
    """Indents `pad` with the ball, or with `grating` if that is set. Planar vectors are complex numbers, x + iy."""

    def __init__(self, pad: PadSpec, seed: int, conditions: Conditions) -> None:
        super().__init__(Pose(TABLE_X_MM, TABLE_Y_MM, TABLE_Z_MM + _START_CLEARANCE_MM, 0.0), conditions)
        self.pad = pad
        self._rng = np.random.default_rng([seed, 4])
        self.camera: PadCamera = GelCamera(pad, self._rng) if pad.is_flat else DomeCamera(pad, self._rng)
        self.grating: Grating | None = None
        self.peak_force_n = 0.0
        self._max_depth_mm = 0.0
        # The point of the pad that adheres to the ball.
        self._anchor_mm = 0j
        self._force_n = (0.0, 0.0, 0.0)
        self._contact = PadContact()
        # The contact at each exposure that has not been delivered.
        self._contacts_by_pose: dict[Pose, PadContact] = {}
        # Compile every kernel now, or the first contact would stall the camera.
        self.camera.render(PadContact(depth_mm=1.0, grating=Grating(has_dots=True, spacing_mm=1.0)))

    @property
    def limits(self) -> Limits:
        workspace = Workspace(
            x_mm=(TABLE_X_MM - 20, TABLE_X_MM + 20),
            y_mm=(TABLE_Y_MM - 20, TABLE_Y_MM + 20),
            z_mm=(TABLE_Z_MM - 9, TABLE_Z_MM + 20),
            r_deg=(-95, 95),
        )
        return Limits(self.pad.max_indentation_mm, workspace, max_force_n=self.pad.max_force_n)

    def calibrate_sensor(self) -> Sensor:
        """Return the sensor, scaled by the contact that deforms the image most, so that no depth is overestimated."""
        monitor = SkinMonitor(replace(PROFILES[self.pad.profile].sensor, preprocessing=self.camera.preprocessing))
        depth_mm = self.pad.depth_mm
        deformations = []
        for contact in (
            PadContact(),
            PadContact(depth_mm=depth_mm, drag=Drag(right_mm=0.5)),
            PadContact(right_mm=5.0, down_mm=3.0, depth_mm=depth_mm, drag=Drag(down_mm=0.5)),
            PadContact(depth_mm=depth_mm, grating=Grating(has_dots=True, spacing_mm=2.0)),
        ):
            monitor.process_frame(self.camera.render(contact), None, None)
            deformations.append(monitor.deformation)
        return replace(monitor.sensor, reference=monitor.reference, deformation_per_mm=max(deformations) / depth_mm)

    def step(self) -> None:
        previous_pose = self.arm.pose
        super().step()
        if self.arm.pose != previous_pose:
            self._update_contact(self.arm.pose)
        if self._exposures and self._exposures[-1].captured_s == self.time_s:
            poses = (exposure.sensor_pose for exposure in self._exposures)
            self._contacts_by_pose = {pose: self._contacts_by_pose.get(pose, self._contact) for pose in poses}
            self._contacts_by_pose[self.arm.pose] = self._contact

    def read_wrench(self) -> Wrench:
        """Return the force sensor's reading, with its offset, drift and noise. Compression is negative along z."""
        noise_x, noise_y, noise_z = self._rng.normal(0, _NOISE_N, 3).tolist()
        x, y, z = (force + offset for force, offset in zip(self._force_n, _OFFSET_N, strict=True))
        z += _DRIFT_N_S * self.time_s
        return Wrench(x + noise_x, y + noise_y, z + noise_z, -_BALL_HEIGHT_M * y, _BALL_HEIGHT_M * x, 0.0)

    def _update_contact(self, pose: Pose) -> None:
        pad = self.pad
        x_mm, y_mm = TABLE_X_MM - pose.x_mm, TABLE_Y_MM - pose.y_mm
        ball_mm = complex(x_mm, y_mm)
        depth_mm = TABLE_Z_MM - pose.z_mm - pad.compute_rise_mm(x_mm, y_mm)
        if depth_mm <= 0:
            self._max_depth_mm = 0.0
            self._anchor_mm = ball_mm
            self._force_n = (0.0, 0.0, 0.0)
            self._contact = PadContact()
            return
        self._max_depth_mm = max(self._max_depth_mm, depth_mm)
        normal_n = pad.compute_force_n(x_mm, y_mm, depth_mm, self._max_depth_mm)
        if self.grating:
            normal_n *= _GRATING_STIFFNESS_RATIO

        # Coulomb friction: the pad adheres to the ball until the shear displacement reaches `slip_mm`.
        slip_mm = pad.friction * depth_mm / _SHEAR_STIFFNESS_RATIO
        shear_mm = ball_mm - self._anchor_mm
        shear_mm *= slip_mm / max(abs(shear_mm), slip_mm)
        self._anchor_mm = ball_mm - shear_mm
        slope = complex(
            pad.compute_rise_mm(x_mm + 0.5, y_mm) - pad.compute_rise_mm(x_mm - 0.5, y_mm),
            pad.compute_rise_mm(x_mm, y_mm + 0.5) - pad.compute_rise_mm(x_mm, y_mm - 0.5),
        )
        lateral_n = normal_n * (slope - _SHEAR_STIFFNESS_RATIO * shear_mm / depth_mm)
        self._force_n = (lateral_n.real, lateral_n.imag, -normal_n)
        self.peak_force_n = max(self.peak_force_n, math.hypot(*self._force_n))

        vectors_mm = np.array([[x_mm, y_mm], [shear_mm.real, shear_mm.imag]])
        (right_mm, down_mm), drag_mm = to_image_axes(vectors_mm, pose.r_deg).tolist()
        self._contact = PadContact(right_mm, down_mm, depth_mm, Drag(*drag_mm), self.grating, rotation_deg=pose.r_deg)

    def _render_frame(self, pose: Pose) -> Image:
        return self.camera.render(self._contacts_by_pose[pose])
