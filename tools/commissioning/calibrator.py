"""The automatic part of calibration. It uses no network, so it works on a sensor that no bundle was trained on."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import cv2
import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.spatial import KDTree

from thigmo.daemon.config.calibration import Calibration, ReferenceEdge
from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.limits import Workspace
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.contact_detector import FIT_DEPTH_MM, SPEED_MM_S, ContactDetector
from thigmo.realtime.sensing.pin_tracker import select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.realtime.types import Pose, Velocity
from thigmo.tools.commissioning.calibration_solvers import (
    ExcitationFit,
    compute_tilt_deg,
    fit_edge,
    fit_excitation,
    fit_surface,
)
from thigmo.tools.commissioning.jog_client import JogClient
from thigmo.tools.commissioning.point_teaching import MIN_LENGTH_MM, TaughtPoints, to_planar
from thigmo.tools.commissioning.preprocessing_calibration import find_preprocessing

STAGE_COUNT = 5
_REFERENCE_FRAME_COUNT = 9
_MAX_PROBE_DEPTH_MM = 15.0
_CLEARANCE_MM = 2.0
# The contact detector's input: its size, and the radius of its mask as a fraction of half that size.
_DETECTOR_IMAGE_PX = 96
_DETECTOR_MASK_RADIUS = 0.75
# Distances from the edge of the probes on the surface, and of those outside the object.
_SURFACE_PROBE_INSET_MM = 8.0
_EDGE_PROBE_OUTSET_MM = 8.0
# For each probe outside the object: its position as a fraction of the edge, and its yaw as a fraction of the span.
_EDGE_PROBES = ((1, 0), (0, 0), (0, -1 / 2), (0, -1 / 4), (1, 1 / 4), (1, 1 / 2))
_MAX_YAW_SPAN_DEG = 270.0
_YAW_MARGIN_DEG = 2.0
_EXCITATION_DEPTH_MM = 2.0
_EXCITATION_AMPLITUDE_MM = 0.5
_EXCITATION_X_HZ = 1.0
_EXCITATION_Y_HZ = 1.4
_EXCITATION_DURATION_S = 5.0
# A blob is matched to a pin within this fraction of the pins' pitch.
_MATCH_RADIUS_PITCHES = 0.45
_DEFORMATION_FRAME_COUNT = 5
_MIN_DEFORMATION = 0.02
# The height above the surface of the points that `derive_taught_points` returns.
_DERIVED_POINT_HEIGHT_MM = 5.0


class Calibrator:
    def __init__(self, jog_client: JogClient, points: TaughtPoints) -> None:
        self._jog_client = jog_client
        self._points = points
        self._profile_name = jog_client.status["sensor"]["profile"]
        self._sensor: Sensor = PROFILES[self._profile_name].sensor
        self._has_markers = not self._sensor.colour
        self._max_indentation_mm: float = jog_client.status["limits"]["max_indentation_mm"]
        poses = np.array([*points.corners, *points.edge, points.top])
        self._min_corner = Pose(*poses.min(axis=0).tolist())
        self._max_corner = Pose(*poses.max(axis=0).tolist())
        self._center_yaw_deg = (self._min_corner.r_deg + self._max_corner.r_deg) / 2
        self._approach_z_mm = max(pose.z_mm for pose in (*points.edge, points.top))
        start, end = points.edge
        self._edge = ReferenceEdge((start.x_mm, start.y_mm), (end.x_mm, end.y_mm), self._approach_z_mm)
        self._preprocess = Preprocessor(self._sensor.preprocessing)
        self._contact_detector = ContactDetector()
        self._excitation_fit = ExcitationFit(Mounting(), 0.0)
        # Detector images: with no contact, and at the bottom of the latest probe.
        self._rest_image = self._contact_image = np.zeros(0, np.float32)
        self._pin_count = 0

    def run(self, on_stage: Callable[[str], None]) -> tuple[Calibration, dict[str, Any]]:
        """Measure the rig, and return its calibration and a summary for the operator.

        `on_stage` is called with a description at the start of each of the `STAGE_COUNT` stages.
        """
        jog_client, approach_z_mm = self._jog_client, self._approach_z_mm
        above_surface = self._points.top._replace(r_deg=self._center_yaw_deg)
        self._validate_workspace()

        on_stage("finding the crop and the threshold")
        is_above_surface = abs(to_planar(jog_client.setpoint) - to_planar(above_surface)) < 1
        jog_client.move_over(above_surface, approach_z_mm if is_above_surface else self._max_corner.z_mm)
        self._capture_reference()

        on_stage("finding the camera's rotation and delay")
        first_contact = self._probe(above_surface, approach_z_mm)
        if self._has_markers:
            self._excitation_fit = self._measure_excitation(first_contact)
            first_contact = first_contact._replace(z_mm=self._correct_for_lag(first_contact.z_mm))

        on_stage("finding the surface's height and tilt")
        near_edge = (
            self._compute_approach_pose(fraction, _SURFACE_PROBE_INSET_MM, self._center_yaw_deg) for fraction in (0, 1)
        )
        starts = [above_surface, *(pose._replace(z_mm=approach_z_mm) for pose in near_edge)]
        self._edge = fit_surface(self._edge, [first_contact, *(self._probe(start, approach_z_mm) for start in starts)])

        on_stage("finding the edge and the tip's eccentricity")
        mounting, eccentricity_mm = self._measure_edge() if self._has_markers else (Mounting(), 0j)

        on_stage("finding the skin's deformation per mm")
        deformation_per_mm = self._measure_deformation_per_mm(eccentricity_mm)
        self._sensor = replace(self._sensor, deformation_per_mm=round(deformation_per_mm, 4))
        jog_client.move_to(jog_client.setpoint._replace(z_mm=approach_z_mm))

        calibration = self._build_calibration(mounting, eccentricity_mm)
        return calibration, self._summarize(calibration)

    def _validate_workspace(self) -> None:
        low, high = self._min_corner, self._max_corner
        for fraction in (0, 1):
            point = self._edge.compute_point(fraction, -_EDGE_PROBE_OUTSET_MM)
            if not (low.x_mm <= point.real <= high.x_mm and low.y_mm <= point.imag <= high.y_mm):
                raise ThigmoError(
                    f"the workspace must extend at least {_EDGE_PROBE_OUTSET_MM:g} mm past the edge; teach it again"
                )

    def _capture_reference(self) -> None:
        """With no contact, find the preprocessing, the reference image and the contact detector's noise level."""
        samples = self._jog_client.stream_settled_frames()
        frames = [next(samples).pixels for _ in range(_REFERENCE_FRAME_COUNT)]
        median_frame = np.asarray(np.median(frames, axis=0), np.uint8)
        if self._has_markers:
            preprocessing, self._pin_count = find_preprocessing(median_frame)
            self._sensor = replace(self._sensor, preprocessing=preprocessing)
            self._preprocess = Preprocessor(preprocessing)
        monitor = SkinMonitor(self._sensor)
        monitor.process_frame(median_frame, None, None)
        self._sensor = replace(self._sensor, reference=monitor.reference)
        self._rest_image = self._to_detector_image(median_frame)
        while not self._contact_detector.is_ready:
            self._contact_detector.add_frame(self._to_detector_image(next(samples).pixels), 0.0)

    def _to_detector_image(self, pixels: Image) -> Float32Array:
        """Downsample to reduce noise. With markers, also remove the illumination and the housing, which are static."""
        left, top, right, bottom = self._sensor.preprocessing.crop_px
        crop = pixels[top:bottom, left:right].astype(np.float32)
        image = cv2.resize(crop, (_DETECTOR_IMAGE_PX, _DETECTOR_IMAGE_PX), interpolation=cv2.INTER_AREA)
        if self._has_markers:
            coordinates = np.linspace(-1, 1, _DETECTOR_IMAGE_PX)
            image = cv2.subtract(image, cv2.GaussianBlur(image, (0, 0), 3))
            image[np.hypot(coordinates, coordinates[:, None]) > _DETECTOR_MASK_RADIUS] = 0
        return np.asarray(image.reshape(_DETECTOR_IMAGE_PX, _DETECTOR_IMAGE_PX, -1), np.float32)

    def _compute_approach_pose(self, edge_fraction: float, inward_mm: float, yaw_deg: float) -> Pose:
        point = self._edge.compute_point(edge_fraction, inward_mm)
        return Pose(point.real, point.imag, self._edge.compute_height_mm(point) + _CLEARANCE_MM, yaw_deg)

    def _correct_for_lag(self, contact_z_mm: float) -> float:
        """The tip descends during the camera's lag, so each frame was exposed higher than its reported pose."""
        return contact_z_mm + SPEED_MM_S * self._excitation_fit.lag_s

    def _probe(self, start: Pose, travel_z_mm: float) -> Pose:
        """Move to `start` at the height `travel_z_mm`, descend into contact, and lift. Return the first contact."""
        jog_client, detector = self._jog_client, self._contact_detector
        jog_client.move_over(start, travel_z_mm)
        detector.restart()
        at_rest = next(jog_client.stream_settled_frames())
        descent = jog_client.stream_frames(lambda: Velocity(z_mm_s=-SPEED_MM_S))
        overtravel_mm = min(FIT_DEPTH_MM, self._max_indentation_mm / 4)
        for sample in itertools.chain([at_rest], descent):
            self._contact_image = self._to_detector_image(sample.pixels)
            detector.add_frame(self._contact_image, sample.pose.z_mm)
            if detector.coarse_z_mm is not None and sample.pose.z_mm < detector.coarse_z_mm - overtravel_mm:
                break
            if sample.pose.z_mm < start.z_mm - _MAX_PROBE_DEPTH_MM:
                raise ThigmoError(f"nothing was touched within {_MAX_PROBE_DEPTH_MM:g} mm below a taught point")
        contact_z_mm = self._correct_for_lag(detector.estimate_contact_z_mm())
        if contact_z_mm > start.z_mm - 0.1:
            raise ThigmoError(
                "the tip was in contact before it began to descend; teach points at least 3 mm above the surface"
            )
        jog_client.move_to(start._replace(z_mm=min(contact_z_mm + _CLEARANCE_MM, start.z_mm)))
        return start._replace(z_mm=contact_z_mm)

    def _measure_excitation(self, contact: Pose) -> ExcitationFit:
        """Indent the surface at `contact`, oscillate in x and y, and fit the pins' shift to the motion."""
        jog_client, blob_detector = self._jog_client, BlobDetector()
        center = contact._replace(z_mm=contact.z_mm - min(_EXCITATION_DEPTH_MM, self._max_indentation_mm / 2))
        jog_client.move_to(center)
        first_image = self._preprocess(next(jog_client.stream_settled_frames()).pixels)
        pins_px = select_pins(blob_detector.detect(first_image))[:, :2]
        match_radius_px = _MATCH_RADIUS_PITCHES * estimate_pin_pitch_px(pins_px)
        start_s = jog_client.time_s

        def compute_velocity() -> Velocity:
            elapsed_s = jog_client.time_s - start_s
            x_mm = center.x_mm + _EXCITATION_AMPLITUDE_MM * math.sin(math.tau * _EXCITATION_X_HZ * elapsed_s)
            y_mm = center.y_mm + _EXCITATION_AMPLITUDE_MM * math.sin(math.tau * _EXCITATION_Y_HZ * elapsed_s)
            return jog_client.compute_velocity_to(center._replace(x_mm=x_mm, y_mm=y_mm))

        times_s, poses, shifts_px = [], [], []
        for sample in jog_client.stream_frames(compute_velocity):
            if jog_client.time_s >= start_s + _EXCITATION_DURATION_S:
                break
            blobs_px = blob_detector.detect(self._preprocess(sample.pixels))[:, :2]
            distances_px, nearest_indices = KDTree(blobs_px).query(pins_px)
            is_matched = distances_px < match_radius_px
            times_s.append(sample.captured_s)
            poses.append(sample.pose)
            shifts_px.append(np.where(is_matched[:, None], blobs_px[nearest_indices] - pins_px, 0).mean(axis=0))
        jog_client.move_to(jog_client.setpoint._replace(z_mm=self._approach_z_mm))
        return fit_excitation(np.array(times_s), poses, np.array(shifts_px))

    def _measure_edge(self) -> tuple[Mounting, complex]:
        """Correct the reference edge. Return the camera's mounting, and the tip's eccentricity in mm."""
        yaw_span_deg = min(self._max_corner.r_deg - self._min_corner.r_deg - 2 * _YAW_MARGIN_DEG, _MAX_YAW_SPAN_DEG)
        mounting = self._excitation_fit.mounting
        contacts = []
        contact_direction = 0j
        for edge_fraction, yaw_fraction in _EDGE_PROBES:
            yaw_deg = self._center_yaw_deg + yaw_fraction * yaw_span_deg
            start = self._compute_approach_pose(edge_fraction, -_EDGE_PROBE_OUTSET_MM, yaw_deg)
            contacts.append(self._probe(start._replace(z_mm=start.z_mm - 1), start.z_mm))
            contact_direction += complex(*SensorFrame.from_pose(start, mounting).to_robot(*self._locate_contact_px()))
        # On some sensors the pins tilt against a drag, which reverses the fitted rotation. The side of the image on
        # which the edge touches resolves that ambiguity.
        if (contact_direction / self._edge.direction_vector).imag < 0:
            mounting = replace(mounting, camera_yaw_deg=wrap_deg(mounting.camera_yaw_deg + 180))
        self._edge, eccentricity_mm = fit_edge(self._edge, contacts)
        return mounting, eccentricity_mm

    def _locate_contact_px(self) -> tuple[float, float]:
        """Return the centroid of the latest probe's change in the detector image, right and down from its center."""
        moments = cv2.moments(((self._contact_image - self._rest_image) ** 2).sum(axis=2))
        center_px = (_DETECTOR_IMAGE_PX - 1) / 2
        return moments["m10"] / moments["m00"] - center_px, moments["m01"] / moments["m00"] - center_px

    def _measure_deformation_per_mm(self, eccentricity_mm: complex) -> float:
        """Indent the edge at three points, to half the maximum indentation."""
        jog_client, monitor = self._jog_client, SkinMonitor(self._sensor)
        depth_mm = self._max_indentation_mm / 2
        tip_mounting = Mounting(tip_x_mm=eccentricity_mm.real, tip_y_mm=eccentricity_mm.imag)
        deformations = []
        for edge_fraction in (1, 0.5, 0):
            yaw_deg = jog_client.setpoint.r_deg + (self._center_yaw_deg - jog_client.setpoint.r_deg) * 0.4
            above = tip_mounting.to_wrist_pose(self._compute_approach_pose(edge_fraction, 0, yaw_deg))
            jog_client.move_over(above._replace(z_mm=above.z_mm - _CLEARANCE_MM - depth_mm), above.z_mm)
            for sample in itertools.islice(jog_client.stream_settled_frames(), _DEFORMATION_FRAME_COUNT):
                if error_message := monitor.process_frame(sample.pixels, None, None):
                    raise ThigmoError(f"at an indentation of {depth_mm:g} mm, {error_message}")
                deformations.append(monitor.deformation)
        deformation = float(np.mean(deformations))
        if deformation < _MIN_DEFORMATION:
            raise ThigmoError(
                f"an indentation of {depth_mm:g} mm gives a deformation of {deformation:.3f}, and the minimum is "
                f"{_MIN_DEFORMATION:g}; check the sensor's focus and lights"
            )
        return deformation / depth_mm

    def _build_calibration(self, mounting: Mounting, eccentricity_mm: complex) -> Calibration:
        edge, low, high = self._edge, self._min_corner, self._max_corner
        # The measured eccentricity is relative to the tip offset that the daemon already applies.
        active_mounting = self._jog_client.status["mounting"]
        mounting = Mounting(
            camera_yaw_deg=round(mounting.camera_yaw_deg, 2),
            mirrored=mounting.mirrored,
            tip_x_mm=round(eccentricity_mm.real + active_mounting["tip_x_mm"], 3),
            tip_y_mm=round(eccentricity_mm.imag + active_mounting["tip_y_mm"], 3),
        )
        floor_mm = edge.compute_height_mm((to_planar(low) + to_planar(high)) / 2) - self._max_indentation_mm
        ranges = {
            "x_mm": (low.x_mm, high.x_mm),
            "y_mm": (low.y_mm, high.y_mm),
            "z_mm": (floor_mm, high.z_mm),
            "r_deg": (low.r_deg, high.r_deg),
        }
        rounded_ranges = {axis: np.round(bounds, 2).tolist() for axis, bounds in ranges.items()}
        workspace = msgspec.convert({**rounded_ranges, "floor_slope": edge.slope}, Workspace)
        delay_s = round(max(self._jog_client.delay_s + self._excitation_fit.lag_s, 0.0), 3)
        return Calibration(1, self._profile_name, workspace, mounting, delay_s, edge, self._sensor)

    def _summarize(self, calibration: Calibration) -> dict[str, Any]:
        edge, sensor = calibration.edge, calibration.sensor
        return {
            "pins": self._pin_count,
            "crop_px": sensor.preprocessing.crop_px,
            "threshold_c": sensor.preprocessing.threshold_c,
            "contact_z_mm": edge.compute_height_mm(edge.compute_point(0.5, 0)),
            "tilt_deg": compute_tilt_deg(edge.slope),
            **msgspec.to_builtins(calibration.mounting),
            "delay_s": calibration.delay_s,
            "deformation_per_mm": sensor.deformation_per_mm,
            "workspace": msgspec.to_builtins(calibration.workspace),
        }


def derive_taught_points(jog_client: JogClient) -> TaughtPoints:
    """Return points equivalent to those of the daemon's calibration, so that a new tip needs no teaching."""
    status = jog_client.status
    if status["reference_edge"] is None:
        raise ThigmoError("--new-tip needs a daemon that is calibrated; run `thigmo calibrate` without it")
    edge = msgspec.convert(status["reference_edge"], ReferenceEdge)
    workspace = status["limits"]["workspace"]
    low, high = (
        Pose(*bounds) for bounds in zip(*(workspace[axis] for axis in ("x_mm", "y_mm", "z_mm", "r_deg")), strict=True)
    )

    def compute_pose(edge_fraction: float, inward_mm: float) -> Pose:
        point = edge.compute_point(edge_fraction, inward_mm)
        z_mm = min(edge.compute_height_mm(point) + _DERIVED_POINT_HEIGHT_MM, high.z_mm)
        return Pose(point.real, point.imag, z_mm, low.r_deg)

    return TaughtPoints(
        format_version=1,
        corners=(low._replace(z_mm=high.z_mm), high),
        edge=(compute_pose(0, 0), compute_pose(1, 0)),
        top=compute_pose(0.5, MIN_LENGTH_MM),
    )
