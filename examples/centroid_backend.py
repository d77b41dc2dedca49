"""Add a perception back end from outside the package: the edge's pose from the centroid of the contact.

It has no trained model. The pins spread apart where the skin is indented, so the region in which their density falls
is the contact. Its centroid lies toward the object, by a distance that shrinks as the tip moves onto the object.

Run a simulated lap with it:

    python examples/centroid_backend.py

To use it in the daemon, put this directory on PYTHONPATH, and name the class in the config:

    [following]
    backend = "centroid_backend:CentroidBackend"
"""

import math

import numpy as np

from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import Following
from thigmo.realtime.sensing.backend import BackendInput, BackendResult, PerceptionBackend
from thigmo.realtime.types import Touch

# Lengths are fractions of the radius of the field of pins. The grid's axes are the image's right and down.
GRID = np.linspace(-0.75, 0.75, 24)
KERNEL_SIGMA = 0.13
# A line fitted to simulated contacts of the 331-pin TacTip, 3 mm deep: the centroid's offset at y = 0, and the slope.
OFFSET_AT_EDGE = 0.16
MM_PER_OFFSET = 32.0
MIN_CONTACT_MM = 0.5


class CentroidBackend(PerceptionBackend):
    def check_compatibility(self, rest_pins: Float64Array) -> str | None:
        if len(rest_pins) < 200:
            return f"the centroid back end needs at least 200 pins, and this sensor shows {len(rest_pins)}"
        self._centre_px = rest_pins[:, :2].mean(axis=0)
        self._radius_px = np.percentile(np.hypot(*(rest_pins[:, :2] - self._centre_px).T), 95)
        self._min_area_px = 0.3 * np.median(rest_pins[:, 2])
        self._rest_density = self._estimate_density(rest_pins)
        return None

    def process_frame(self, frame: BackendInput) -> BackendResult | None:
        if frame.blobs is None:  # A daemon with no arm has no reference frame.
            return None
        depth_mm = frame.raw_indentation_mm
        density_loss = np.log(self._rest_density / self._estimate_density(frame.blobs))
        density_loss[np.hypot(GRID, GRID[:, None]) > GRID[-1]] = 0
        weights = np.maximum(density_loss - 0.3 * density_loss.max(), 0) + 1e-12
        right = float(np.average(GRID, weights=weights.sum(axis=0)))
        down = float(np.average(GRID, weights=weights.sum(axis=1)))
        y_mm = (OFFSET_AT_EDGE - math.hypot(right, down)) * MM_PER_OFFSET
        touch = Touch(
            y_mm=y_mm,
            rz_deg=math.degrees(math.atan2(right, down)),
            # With the apex off the object, the deepest contact is at the edge, where the dome is higher.
            indentation_mm=depth_mm + self.tip.compute_rise_mm(min(y_mm, 0.0)),
            confidence=1.0 if depth_mm > MIN_CONTACT_MM else 0.0,
            deepest_mm=depth_mm,
        )
        return BackendResult(touch)

    def _estimate_density(self, blobs: Float64Array) -> Float64Array:
        """Return a kernel density estimate of the pins among `blobs`, by row and column of the grid."""
        columns_px, rows_px, _ = blobs[blobs[:, 2] > self._min_area_px].T
        positions = (np.array([columns_px, rows_px]) - self._centre_px[:, None]) / self._radius_px
        column_weights, row_weights = np.exp(-(((positions[..., None] - GRID) / KERNEL_SIGMA) ** 2) / 2)
        return np.asarray(row_weights.T @ column_weights + 1e-3)


if __name__ == "__main__":
    following = Following(indentation_mm=3.0, backend="centroid_backend:CentroidBackend")
    course = lay_course(load_shape("disc"), seed=0, clutter="none")
    run = run_lap(course, None, seed=0, following=following)
    score = score_contour(course.outline_mm, run.trace)
    print(f"simulated: {run.ending}, mean error {score.mean_error_mm:.2f} mm")
