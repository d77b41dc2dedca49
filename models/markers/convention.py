"""How a data set's labels relate to the marker networks' poses: signs, rotations and origins, but no gain.

Arrays of poses or labels have the columns of `ContactPose`.
"""

from typing import Literal

import msgspec
import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.markers.field import ComplexArray

Y, RZ, Z, SHEAR_RZ = 0, 1, 2, 7
TILT, SHEAR = slice(3, 5), slice(5, 7)

Sign = Literal[-1, 1]


class PlaneTransform(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A reflection of the second component if `mirrored`, followed by a rotation."""

    mirrored: bool = False
    angle_deg: float = 0.0


class LabelConvention(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A scalar label is the sign times the pose's value, plus the offset.

    Attributes:
        vectors_follow_edge: Whether tilt and shear are labelled in the edge's axes, which rotate with Rz in the image.
    """

    y_sign: Sign = 1
    y_offset_mm: float = 0.0
    rz_sign: Sign = 1
    rz_offset_deg: float = 0.0
    z_sign: Sign = 1
    z_offset_mm: float = 0.0
    shear_rz_sign: Sign = 1
    tilt: PlaneTransform = PlaneTransform()
    shear: PlaneTransform = PlaneTransform()
    vectors_follow_edge: bool = False

    def convert_to_labels(self, poses: Float64Array) -> Float64Array:
        """Return the labels that the data set would give to `poses`."""
        labels = poses * self._get_signs() + self._get_offsets()
        labels[:, RZ] = wrap_angles(labels[:, RZ])
        for columns, transform in ((TILT, self.tilt), (SHEAR, self.shear)):
            vectors = _to_label_axes(poses, columns, self.vectors_follow_edge)
            vectors = _mirror(vectors, transform.mirrored) * np.exp(1j * np.radians(transform.angle_deg))
            labels[:, columns] = np.column_stack([vectors.real, vectors.imag])
        return labels

    def convert_to_poses(self, labels: Float64Array) -> Float64Array:
        """Invert `convert_to_labels`."""
        poses = (labels - self._get_offsets()) * self._get_signs()
        poses[:, RZ] = wrap_angles(poses[:, RZ])
        for columns, transform in ((TILT, self.tilt), (SHEAR, self.shear)):
            vectors = labels[:, columns] @ [1, 1j] * np.exp(-1j * np.radians(transform.angle_deg))
            vectors = _mirror(vectors, transform.mirrored)
            vectors = vectors * np.exp(-1j * np.radians(poses[:, RZ])) if self.vectors_follow_edge else vectors
            poses[:, columns] = np.column_stack([vectors.real, vectors.imag])
        return poses

    def _get_signs(self) -> Float64Array:
        return np.array([self.y_sign, self.rz_sign, self.z_sign, 1, 1, 1, 1, self.shear_rz_sign], float)

    def _get_offsets(self) -> Float64Array:
        return np.array([self.y_offset_mm, self.rz_offset_deg, self.z_offset_mm, 0, 0, 0, 0, 0])


def estimate_convention(poses: Float64Array, labels: Float64Array, is_edge_set: bool) -> LabelConvention:
    """Return the convention under which `poses` agree best with `labels`."""
    y_sign, z_sign, shear_rz_sign = (_estimate_sign(poses[:, index], labels[:, index]) for index in (Y, Z, SHEAR_RZ))
    directions, label_directions = np.exp(1j * np.radians([poses[:, RZ], labels[:, RZ]]))
    rz_transform = _estimate_transform(directions, label_directions)
    rz_sign: Sign = -1 if rz_transform.mirrored else 1
    rz_errors_deg = wrap_angles(labels[:, RZ] - rz_sign * poses[:, RZ] - rz_transform.angle_deg)
    tilt, shear = (
        _estimate_transform(
            _to_label_axes(poses, columns, is_edge_set), np.asarray(labels[:, columns] @ [1, 1j], complex)
        )
        for columns in (TILT, SHEAR)
    )
    z_offset_mm = float(np.median(labels[:, Z] - z_sign * poses[:, Z]))
    convention = LabelConvention(
        z_sign=z_sign, z_offset_mm=z_offset_mm, shear_rz_sign=shear_rz_sign, tilt=tilt, shear=shear
    )
    if not is_edge_set:
        return convention
    return msgspec.structs.replace(
        convention,
        y_sign=y_sign,
        y_offset_mm=float(np.median(labels[:, Y] - y_sign * poses[:, Y])),
        rz_sign=rz_sign,
        rz_offset_deg=rz_transform.angle_deg + float(np.median(rz_errors_deg)),
        vectors_follow_edge=True,
    )


def wrap_angles(angles_deg: Float64Array) -> Float64Array:
    """Return the same angles in (-180, 180]."""
    return np.asarray(180 - (180 - angles_deg) % 360)


def _to_label_axes(poses: Float64Array, columns: slice, follows_edge: bool) -> ComplexArray:
    vectors = poses[:, columns] @ [1, 1j]
    return np.asarray(vectors * np.exp(1j * np.radians(poses[:, RZ])) if follows_edge else vectors)


def _mirror(vectors: ComplexArray, mirrored: bool) -> ComplexArray:
    return vectors.conj() if mirrored else vectors


def _estimate_sign(values: Float64Array, labels: Float64Array) -> Sign:
    return -1 if np.ptp(labels) and (values - values.mean()) @ labels < 0 else 1


def _estimate_transform(vectors: ComplexArray, labels: ComplexArray) -> PlaneTransform:
    direct, mirrored = np.vdot(vectors, labels), np.vdot(vectors.conj(), labels)
    is_mirrored = bool(abs(mirrored) > abs(direct))
    return PlaneTransform(is_mirrored, float(np.degrees(np.angle(mirrored if is_mirrored else direct))))
