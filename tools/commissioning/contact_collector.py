"""Collects labelled contact images on the reference edge, for `thigmo collect`."""

import cmath
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.daemon.protocol.codec import Message
from thigmo.models.datasets.collection_metadata import (
    IMAGE_DIRECTORY_NAME,
    REFERENCE_IMAGE_NAME,
    SETTINGS_FILE_NAME,
    TABLE_FILE_NAME,
    CollectionMetadata,
    read_collection,
)
from thigmo.models.io.outputs import write_atomic
from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Pose
from thigmo.tools.commissioning.point_teaching import to_planar
from thigmo.tools.commissioning.reference_fixture import FixtureClient, ReferenceFixture
from thigmo.tools.csv_journal import CsvJournal, open_csv_journal

_HEADER = (
    b"sensor_image,pose_x,pose_y,pose_z,pose_Rz,shear_x,shear_y,shear_Rz,robot_x_mm,robot_y_mm,robot_z_mm,robot_r_deg"
)
# Half-widths of the uniform distributions of a contact's offset from the edge's midpoint, and from the swept yaw.
_MAX_ACROSS_MM = 5.0
_MAX_ALONG_MM = 3.0
_MAX_TWIST_DEG = 4.0
_YAW_MARGIN_DEG = 1
# Depths are fractions of limits.max_indentation_mm, or of `_MAX_DEPTH_SCALE_MM` if that is less.
_MIN_DEPTH_FRACTION = 0.3
_MAX_DEPTH_SCALE_MM = 5.0
# The tip slides from one contact to the next, as in a lap. After this many it is lifted and checked.
_CONTACTS_PER_TOUCHDOWN = 10
_CONTACTS_PER_YAW_SWEEP = 100


class _ContactRow(NamedTuple):
    """The numeric columns of the table, in order. The pose and the shear are along and across the edge."""

    along_mm: float
    across_mm: float
    depth_mm: float
    rz_deg: float
    shear_along_mm: float
    shear_across_mm: float
    shear_rz_deg: float
    robot_x_mm: float
    robot_y_mm: float
    robot_z_mm: float
    robot_r_deg: float


def collect_contacts(
    client: Client, fixture: ReferenceFixture, directory: Path, contact_count: int, seed: int, progress: Progress
) -> Message:
    """Add contacts to the collection in `directory` until it holds `contact_count`, and return a summary.

    Each contact is on the disk before the next begins, so the same call resumes an interrupted collection.
    """
    checksum = hashlib.sha256(msgspec.json.encode((fixture.edge, fixture.mounting))).hexdigest()[:16]
    sampler = _ContactSampler(client, fixture, seed, directory / REFERENCE_IMAGE_NAME)
    with _open_collection(directory, CollectionMetadata(1, seed, fixture.preprocessing, checksum)) as table:
        existing_count = _resume_table(table)
        task = progress.add_task("collecting contacts", total=contact_count, completed=existing_count)
        for index in range(existing_count, contact_count):
            png, labels = sampler.capture_contact(index)
            image_name = _format_image_name(index)
            write_atomic(directory / IMAGE_DIRECTORY_NAME / image_name, png)
            table.append(",".join([image_name, *(f"{value:.3f}" for value in labels)]).encode() + b"\n")
            progress.advance(task)
        sampler.retract()
    return {"data": str(directory), "contacts": max(existing_count, contact_count), "already_there": existing_count}


def _format_image_name(index: int) -> str:
    return f"image_{index + 1}.png"


@contextmanager
def _open_collection(directory: Path, expected: CollectionMetadata) -> Iterator[CsvJournal]:
    """Create the collection in `directory`, or verify that it has the `expected` settings. Lock its table."""
    existing = read_collection(directory)
    if existing is None:
        if directory.exists() and any(not path.name.endswith(".part") for path in directory.iterdir()):
            raise ThigmoError(f"{directory} holds something other than a collection; choose another --out")
        write_atomic(directory / SETTINGS_FILE_NAME, encode_readable_json(expected))
    elif existing != expected:
        setting = f"--seed {existing.seed}" if existing.seed != expected.seed else "another calibration"
        raise ThigmoError(f"{directory} was started with {setting}; choose another --out")
    with open_csv_journal(directory / TABLE_FILE_NAME, "collect") as table:
        yield table


def _resume_table(table: CsvJournal) -> int:
    """Discard an incomplete last row, write the header if there is none, and return the number of contacts."""
    *lines, incomplete_line = table.path.read_bytes().split(b"\n")
    expected_prefixes = [_HEADER, *(f"{_format_image_name(index)},".encode() for index in range(len(lines) - 1))]
    if not all(map(bytes.startswith, lines, expected_prefixes, strict=False)):
        raise ThigmoError(f"{table.path} has been edited, so it cannot be added to; choose another --out")
    table.truncate(table.size_bytes - len(incomplete_line))
    if not lines:
        table.append(_HEADER + b"\n")
    return max(len(lines) - 1, 0)


class _ContactSampler(FixtureClient):
    def __init__(self, client: Client, fixture: ReferenceFixture, seed: int, reference_image_path: Path) -> None:
        super().__init__(client, fixture)
        self._seed = seed
        self._reference_image_path = reference_image_path
        self._is_color = PROFILES[client.status()["sensor"]["profile"]].sensor.colour
        self._previous_tip_pose: Pose | None = None

    def capture_contact(self, index: int) -> tuple[bytes, _ContactRow]:
        """Move to the contact number `index`, and return its PNG image and its measured labels."""
        goal = self._sample_goal(index)
        slide_start = self._previous_tip_pose if index % _CONTACTS_PER_TOUCHDOWN else None
        if slide_start is None:
            no_contact_snapshot = self.move_above(goal)
            if not self._reference_image_path.exists():
                write_atomic(self._reference_image_path, self._encode_png(no_contact_snapshot))
        self.move(goal)
        snapshot = self.capture_settled_snapshot()
        tip_pose = self._previous_tip_pose = self.get_tip_pose(snapshot)
        return self._encode_png(snapshot), self._compute_labels(tip_pose, slide_start or tip_pose)

    def _compute_labels(self, tip_pose: Pose, slide_start: Pose) -> _ContactRow:
        edge = self._fixture.edge
        edge_direction = cmath.rect(1, cmath.phase(edge.direction_vector))
        position_mm = (to_planar(tip_pose) - edge.compute_point(0.5, 0)) / edge_direction
        shear_mm = (to_planar(tip_pose) - to_planar(slide_start)) / edge_direction
        return _ContactRow(
            along_mm=position_mm.real,
            across_mm=position_mm.imag,
            depth_mm=edge.compute_height_mm(to_planar(tip_pose)) - tip_pose.z_mm,
            rz_deg=self._fixture.compute_rz_deg(tip_pose.r_deg),
            shear_along_mm=shear_mm.real,
            shear_across_mm=shear_mm.imag,
            shear_rz_deg=tip_pose.r_deg - slide_start.r_deg,
            robot_x_mm=tip_pose.x_mm,
            robot_y_mm=tip_pose.y_mm,
            robot_z_mm=tip_pose.z_mm,
            robot_r_deg=tip_pose.r_deg,
        )

    def _encode_png(self, snapshot: Message) -> bytes:
        pixels = snapshot["image"]
        if not self._is_color and pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        _, png = cv2.imencode(".png", pixels)
        return png.tobytes()

    def _sample_goal(self, index: int) -> Pose:
        """The position and the depth are random. The yaw sweeps back and forth, which takes less arm travel."""
        along, across, depth, twist = np.random.default_rng([self._seed, index]).random(4).tolist()
        edge = self._fixture.edge
        min_yaw_deg, max_yaw_deg = self.limits["workspace"]["r_deg"]
        amplitude_deg = max(min((max_yaw_deg - min_yaw_deg) / 2 - _MAX_TWIST_DEG - _YAW_MARGIN_DEG, 180), 0)
        triangle_wave = 1 - 2 * abs(index / _CONTACTS_PER_YAW_SWEEP % 2 - 1)
        twist_deg = _MAX_TWIST_DEG * (2 * twist - 1) if amplitude_deg else 0.0
        yaw_deg = (min_yaw_deg + max_yaw_deg) / 2 + amplitude_deg * triangle_wave + twist_deg
        edge_fraction = 0.5 + _MAX_ALONG_MM * (2 * along - 1) / abs(edge.direction_vector)
        point = edge.compute_point(edge_fraction, _MAX_ACROSS_MM * (2 * across - 1))
        depth_fraction = float(np.interp(depth, (0, 1), (_MIN_DEPTH_FRACTION, self._fixture.max_depth_fraction)))
        depth_mm = depth_fraction * min(self.limits["max_indentation_mm"], _MAX_DEPTH_SCALE_MM)
        return Pose(point.real, point.imag, edge.compute_height_mm(point) - depth_mm, yaw_deg)
