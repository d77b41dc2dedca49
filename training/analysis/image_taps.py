"""Convert images to single-frame taps for PCA, whose values are the pins' displacements."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from rich.progress import Progress

from thigmo.models.datasets.collection_metadata import REFERENCE_IMAGE_NAME, read_collection
from thigmo.models.datasets.image_loader import ImageDefect, find_preprocessing, read_tactile_images
from thigmo.models.datasets.layouts import Split, contains_tables, find_own_table, read_splits
from thigmo.models.images import list_images, read_frame
from thigmo.models.io.column_roles import ColumnMapping
from thigmo.models.pca.taps import Taps, build_taps
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import TacTipSpec, sample_unit
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import PinLayout, Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.tip import DEFAULT_TIP
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.frame_check import FrameCheck
from thigmo.realtime.sensing.pin_tracker import compute_camera_scale, select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.training.analysis.pin_spread import (
    MAX_ERROR_PROBABILITY,
    MIN_POSE_DEVIATION,
    choose_across_axis,
    estimate_spread_slopes,
)
from thigmo.training.analysis.pin_tracking import find_least_deformed, require_pin_count
from thigmo.training.synthetic.scene_generator import CLEAR_EDGE_FRACTION, generate_isolated_edge

# The names that collectors give to a frame with no contact, in the table's directory or the images'.
_REFERENCE_FRAME_NAMES = (REFERENCE_IMAGE_NAME, "init_0.png", "image_init.png")
_REFERENCE_SAMPLE_COUNT = 200
_SIMULATED_UNIT_COUNT = 400
_CONTACTS_PER_UNIT = 40
_MAX_LOCATION_MM = 9.0


def read_image_taps(
    directory: Path, role: str, pins: PinLayout | None, progress: Progress, column_options: Sequence[str] = ()
) -> Taps:
    """Return a tap for each image of the split `role`, such as "train", of the data set in `directory`.

    The identity is Rz, and the location is the axis that crosses the edge, both in the table's convention. An image
    that cannot be used gives NaN. `pins` are those of the model that will classify the taps, or None for a fit.
    `column_options` are the values of --column.
    """
    if pins and not contains_tables(directory):
        paths = list_images(directory)
        shifts = _measure_shifts_px(read_tactile_images(paths, pins.preprocessing, progress), pins)
        return build_taps(shifts, pins=pins, names=[str(path.relative_to(directory)) for path in paths])
    split = _read_split(directory, role, column_options)
    is_for_fit = pins is None
    pins = pins or find_reference_pins(split)
    shifts = _measure_shifts_px(read_tactile_images(split.images, pins.preprocessing, progress), pins)
    poses = split.poses
    edge = _compute_edge_labels(poses.y_mm, poses.z_mm) if read_collection(split.table.parent) else None
    axis = "y" if edge is not None else _find_across_axis(split, shifts, pins)
    location_mm = poses.get_axis_mm(axis)
    has_location = not is_for_fit or np.ptp(location_mm) > 0
    roles = {"sensor_image": "sensor_image", "pose_rz": "what", f"pose_{axis}": "where" if has_location else None}
    columns = ColumnMapping(tuple(column._replace(role=roles.get(column.name)) for column in split.columns.columns))
    names = [path.name for path in split.images]
    return build_taps(
        shifts,
        poses.rz_deg,
        location_mm if has_location else None,
        period=360.0,
        pins=pins,
        edge=edge,
        names=names,
        columns=columns,
    )


def _find_across_axis(split: Split, shifts: Float64Array, pins: PinLayout) -> str:
    """Return "x" or "y", by the rule of `thigmo data check`."""
    position_mm = np.column_stack([split.poses.x_mm, split.poses.y_mm])
    if not (position_mm.std(axis=0) > MIN_POSE_DEVIATION).all():
        x_extent, y_extent = zip(np.ptp(position_mm, axis=0), np.abs(position_mm[0]), strict=True)
        return "x" if x_extent > y_extent else "y"
    is_tracked = ~np.isnan(shifts[:, 0])
    pins_px = np.array(pins.rest)[:, :2] * compute_camera_scale(pins.preprocessing) + shifts.reshape(len(shifts), -1, 2)
    slopes = estimate_spread_slopes(pins_px[is_tracked], split.poses.position_mm[is_tracked])
    axis, error_probability = choose_across_axis(slopes)
    if error_probability > MAX_ERROR_PROBABILITY or not slopes[axis]:
        x_heading, y_heading = (split.columns.get_column(name).heading for name in ("pose_x", "pose_y"))
        raise ThigmoError(
            f"{x_heading} and {y_heading} both vary in {split.table}, and the images do not show which crosses the "
            f"edge; pass --column 'ignore={x_heading}' to use {y_heading} as where, or the reverse"
        )
    return axis


def _read_split(directory: Path, role: str, column_options: Sequence[str] = ()) -> Split:
    """Return the split for `role`. A data set with one split, or a split's directory, gives that for any role."""
    splits = read_splits(directory, "train" if role == "train" else None, column_options)
    if [split.table for split in splits.values() if split.table.is_relative_to(directory)] == [
        find_own_table(directory)
    ]:
        return splits["train"]
    return splits.get(role) or splits["train"]


def find_reference_pins(split: Split) -> PinLayout:
    """Return the pins of the frame with no contact in `split`, or if it has none, of its least deformed image."""
    preprocessing = find_preprocessing(split, Preprocessing())
    has_native_axes = bool(read_collection(split.table.parent))
    directories = (split.table.parent, split.images[0].parent)
    candidate_paths = (directory / name for directory in directories for name in _REFERENCE_FRAME_NAMES)
    if path := next(filter(Path.is_file, candidate_paths), None):
        reference = Preprocessor(preprocessing)(read_frame(path, preprocessing))
    else:
        sample = read_tactile_images(
            split.images[:: 1 + len(split) // _REFERENCE_SAMPLE_COUNT], preprocessing, Progress(disable=True)
        )
        if not (images := [image for image in sample if not isinstance(image, ImageDefect)]):
            raise ThigmoError(f"the images named in {split.table} show no pins; `thigmo data check` lists the causes")
        reference = find_least_deformed(np.array(images))
    layout = PinLayout.from_rest_positions(preprocessing, _detect_rest_pins(reference), untouched=bool(path))
    return replace(layout, own_axes=has_native_axes)


def _detect_rest_pins(image: Image) -> Float64Array:
    pins = select_pins(BlobDetector().detect(image))
    require_pin_count(len(pins))
    return pins


def _measure_shifts_px(
    images: Iterable[Image | ImageDefect], pins: PinLayout, *, check_sensor: bool = True
) -> Float64Array:
    """Return a row of pin displacements in camera pixels for each image, or of NaN where the frame check rejects it.

    Without `check_sensor`, only the number of pins found is checked. Raises `ThigmoError` if no image can be used.
    """
    check = FrameCheck(np.array(pins.rest), "the PCA model")
    check_blobs = check.check_blobs if check_sensor else check.track_pins
    detector = BlobDetector()
    scale = compute_camera_scale(pins.preprocessing)
    rows, causes = [], []
    for image in images:
        if isinstance(image, ImageDefect):
            cause: str | None = image.describe()
        else:
            cause = rejection.message if (rejection := check_blobs(detector.detect(image))) else None
        rows.append((check.tracker.shift_px * (np.nan if cause else scale)).ravel())
        causes.append(cause)
    if check_sensor and all(causes):
        raise ThigmoError(f"none of the {len(rows)} images can be used; the first is rejected because {causes[0]}")
    return np.array(rows)


def simulate_edge_taps(sensor: TacTipSpec, seed: int, progress: Progress) -> Taps:
    """Return simulated taps of edges, curves and corners under a sliding tip, on many random units of `sensor`."""
    rng = np.random.default_rng(seed)
    preprocess = Preprocessor(sensor.preprocessing)
    rest_pins = _detect_rest_pins(preprocess(PinCamera(sensor, rng).render(sensor.layout.compute_rest_px())))
    pins = replace(PinLayout.from_rest_positions(sensor.preprocessing, rest_pins, untouched=True), own_axes=True)
    shifts, poses = [], []
    for _ in progress.track(range(_SIMULATED_UNIT_COUNT), description="simulating contacts"):
        unit = sample_unit(sensor, rng)
        skin, camera = Skin(unit.layout, unit.mechanics), PinCamera(unit, rng)
        scenes = [generate_isolated_edge(rng) for _ in range(_CONTACTS_PER_UNIT)]
        contacts_px = [skin.simulate_contact(scene.target, Drag.sample(rng))[0] for scene in scenes]
        images = (preprocess(camera.render(pins_px)) for pins_px in (skin.rest_px, *contacts_px))
        unit_shifts = _measure_shifts_px(images, pins, check_sensor=False)
        shifts.append(unit_shifts[1:] - unit_shifts[0])
        poses += [scene.pose for scene in scenes]
    y_mm, rz_deg, depth_mm = np.transpose(poses)
    location_mm = y_mm.clip(-_MAX_LOCATION_MM, _MAX_LOCATION_MM)
    edge = _compute_edge_labels(y_mm, depth_mm)
    return build_taps(np.concatenate(shifts), rz_deg, location_mm, period=360.0, pins=pins, edge=edge)


def _compute_edge_labels(y_mm: Float64Array, depth_mm: Float64Array) -> Float64Array:
    """Return two columns: each contact's maximum depth in mm, and 1 if it shows an unambiguous edge, otherwise 0."""
    max_depth_mm = np.maximum(depth_mm - [DEFAULT_TIP.compute_rise_mm(min(y, 0)) for y in y_mm], 0)
    contact_radii_mm = np.array([DEFAULT_TIP.compute_contact_radius_mm(depth) for depth in depth_mm])
    has_clear_edge = (y_mm < CLEAR_EDGE_FRACTION * contact_radii_mm) & (max_depth_mm > MIN_CONTACT_DEPTH_MM)
    return np.column_stack([max_depth_mm, has_clear_edge])
