"""Recognise a data set of contacts on a flat surface, which must not be read as contacts on an edge."""

from thigmo.models.datasets.collector_metadata import read_tap_move_mm
from thigmo.models.datasets.layouts import Split
from thigmo.realtime.errors import ThigmoError
from thigmo.training.analysis.pin_spread import MIN_POSE_DEVIATION


class SurfaceSetError(ThigmoError):
    """An edge set is required, and `evidence` shows that this is a surface set."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"this is a surface set, of contacts on a flat surface: {evidence}. "
            "Training and the fit of the axes need contacts on an edge"
        )


def reject_surface_set(split: Split) -> None:
    """Raise `SurfaceSetError` if the table of `split` or its collector's settings describe a flat surface."""
    headings = {column.name: column.heading for column in split.columns.columns}
    if split.object_labels == {"surface"}:
        raise SurfaceSetError(f"{headings['object_label']} is 'surface' in every row of {split.table}")
    tap_move_mm = read_tap_move_mm(split)
    if tap_move_mm and (axis := max("zxy", key=lambda name: abs(tap_move_mm[name]))) != "z":
        raise SurfaceSetError(
            f"tap_move in meta.json is along {axis}, so {headings.get(f'pose_{axis}', axis)} is the depth, and "
            f"{headings['pose_rz']} the tilt of a wall"
        )
    position_varies = max(split.poses.x_mm.std(), split.poses.y_mm.std()) > MIN_POSE_DEVIATION
    tilt_varies = split.tilt_deg.std(axis=0).max() > MIN_POSE_DEVIATION
    if tilt_varies and not position_varies:
        raise SurfaceSetError(f"the tilt varies in {split.table}, and x and y are constant")
