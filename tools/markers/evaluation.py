"""`thigmo evaluate markers`: the marker networks' errors on a real data set's test split."""

from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.models.markers.convention import RZ, SHEAR, SHEAR_RZ, TILT, Y, Z, estimate_convention, wrap_angles
from thigmo.models.markers.labelled_sets import read_contacts
from thigmo.models.markers.loading import CONVENTION_NAME, load_marker_perception, process_images, read_convention
from thigmo.models.pose_metrics import NEAR_EDGE_MM
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.realtime.markers.perception import MAX_RZ_ERROR_DEG, ContactPose

# Half the width of a 90% interval, in standard deviations.
_INTERVAL_90 = 1.645


def score_data_set(
    directory: Path, networks: Path | None, reference: Path | None, progress: Progress
) -> dict[str, Any]:
    """Return mean absolute errors through the tracker and the ONNX chain, on the test rows within 3 mm of any edge.

    Fine-tuned networks are scored in their stored convention. Others are scored label-free: the labels fix only the
    signs, the camera's rotation and the origins of y and z.
    """
    contacts = read_contacts(directory, "test", reference)
    perception = load_marker_perception(contacts.reference, networks, contacts.kind == "tilted_edge")
    rows = np.arange(len(contacts.images))
    if contacts.has_edges:
        across_mm = contacts.labels[:, Y]
        rows = rows[np.abs(across_mm - round((across_mm.min() + across_mm.max()) / 2)) <= NEAR_EDGE_MM]
    images = process_images(perception, [contacts.images[row] for row in rows])
    percepts = list(progress.track(images, total=len(rows), description="predicting"))
    features = np.array([percept.feature for percept in percepts])
    result: dict[str, Any] = {
        "kind": contacts.kind,
        "contacts": len(rows),
        "markers": len(perception.tracker.rest_px),
        "reference": str(contacts.reference),
        "features": {feature.name.lower(): float(np.mean(features == feature)) for feature in ContactFeature},
    }
    is_accepted = np.array([percept.confidence >= 0.5 for percept in percepts])
    result["accepted_as_edge"] = float(is_accepted.mean())
    if contacts.kind == "probe":
        return result

    labels, poses = contacts.labels[rows], np.array([percept.pose for percept in percepts])
    is_label_free = networks is None or not (networks / CONVENTION_NAME).exists()
    convention = estimate_convention(poses, labels, contacts.has_edges) if is_label_free else read_convention(networks)
    errors = convention.convert_to_labels(poses) - labels
    errors[:, RZ] = wrap_angles(errors[:, RZ])
    errors, names = np.abs(errors), ContactPose._fields
    columns = [Y, RZ] * contacts.has_edges + [Z, *range(len(names))[TILT], *range(len(names))[SHEAR], SHEAR_RZ]
    columns = [column for column in columns if np.ptp(labels[:, column]) > 0]
    result |= {
        "label_free": is_label_free,
        "mean_errors": {names[index]: float(errors[:, index].mean()) for index in columns},
    }

    # Standard deviations are in the sensor's axes, so the errors that they bound are too.
    pose_errors = poses - convention.convert_to_poses(labels)
    pose_errors[:, RZ] = wrap_angles(pose_errors[:, RZ])
    is_covered = np.abs(pose_errors) <= _INTERVAL_90 * np.array([percept.std for percept in percepts])
    result["coverage_of_90_percent_intervals"] = {names[index]: float(is_covered[:, index].mean()) for index in columns}
    if contacts.has_edges:
        gross_count = int(np.sum(is_accepted & (errors[:, RZ] > MAX_RZ_ERROR_DEG)))
        result |= {
            "y_origin_mm": convention.y_offset_mm,
            "accepted_over_20_deg": gross_count / max(int(is_accepted.sum()), 1),
        }
    return result
