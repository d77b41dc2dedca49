"""A digital twin of the user's sensor, which simulates contacts that the data set lacks.

Its pin motion is the sum of three terms: the fitted skin model, a linear correction for this sensor's asymmetries, and
the remaining residual of the most similar real contact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from thigmo.models.pose_metrics import NEAR_EDGE_MM
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import EdgePose, make_straight_edge
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.sensing.preprocessing import to_tactile_px
from thigmo.training.analysis.dataset_analysis import DatasetAnalysis
from thigmo.training.analysis.edge_contacts import EdgeContacts
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples
from thigmo.training.synthetic.marker_compositor import MarkerCompositor
from thigmo.training.synthetic.scene_generator import Scene, SceneMix, generate_random_scene

_ROTATION_STEP_DEG = 5
_NEIGHBOUR_CANDIDATE_COUNT = 100
_MAX_CORRECTION_CONTACT_COUNT = 3000
_MAX_CORRECTION_COMPONENT_COUNT = 40
_JITTER_PX = 0.04
_MAX_PAIRING_ATTEMPTS = 2000


class TwinContact(NamedTuple):
    """A scene, and each pin's displacement from rest in camera pixels."""

    scene: Scene
    motion_px: Float64Array


class CompositePair(NamedTuple):
    """A real contact alone, and with a second real contact as its distractor."""

    alone: TwinContact
    composite: TwinContact


@dataclass(frozen=True)
class ContactPool:
    """Contacts that are stored as pin positions in tactile-image pixels, and rendered each time they are sampled."""

    compositor: MarkerCompositor
    pins_px: np.ndarray
    labels: ContactLabels

    def sample(self, count: int, rng: np.random.Generator) -> ContactSamples:
        """Return a batch of `count` rendered contacts."""
        rows = rng.integers(len(self.labels), size=count)
        jitter_px = rng.normal(0, _JITTER_PX, (count, *self.pins_px.shape[1:]))
        return ContactSamples(self.compositor.render(self.pins_px[rows] + jitter_px, rng), self.labels[rows])


class _LinearCorrection(NamedTuple):
    """The skin model's error, as a ridge regression on the principal components of the modelled motion."""

    components: Float64Array
    coefficients: Float64Array

    @classmethod
    def fit(cls, modelled_px: Float64Array, real_px: Float64Array) -> _LinearCorrection:
        coordinate_count = modelled_px[0].size
        inputs = modelled_px[:_MAX_CORRECTION_CONTACT_COUNT].reshape(-1, coordinate_count)
        errors = (real_px - modelled_px)[:_MAX_CORRECTION_CONTACT_COUNT].reshape(-1, coordinate_count)
        scores, singular_values, components = np.linalg.svd(inputs, full_matrices=False)
        count = min(_MAX_CORRECTION_COMPONENT_COUNT, len(inputs) // 10)
        gains = singular_values / (singular_values**2 + (0.01 * singular_values[0]) ** 2)
        return cls(components[:count].T.copy(), (scores * gains)[:, :count].T @ errors)

    def apply(self, motion_px: Float64Array) -> Float64Array:
        flattened = motion_px.reshape(-1, len(self.components))
        return motion_px + (flattened @ self.components @ self.coefficients).reshape(motion_px.shape)


class DigitalTwin:
    """Simulates and renders contacts on the sensor whose data set gave `analysis`."""

    def __init__(self, analysis: DatasetAnalysis) -> None:
        self._contacts = analysis.contacts
        self._poses = analysis.contacts.poses
        self._preprocessing = analysis.preprocessing
        self._model = analysis.skin
        self._skin = Skin(self._model.layout, self._model.mechanics)
        self._rest_px = self._skin.rest_px
        self._centre_px = np.array([self._model.layout.centre_x_px, self._model.layout.centre_y_px])

        real_px = self._contacts.pins_px - self._rest_px
        modelled_px = self._model.predict_motion_px(self._contacts)
        self._correction = _LinearCorrection.fit(modelled_px, real_px)
        self._residuals_px = real_px - self._correction.apply(modelled_px)
        tactile_pins_px = to_tactile_px(self._contacts.pins_px, self._preprocessing)
        self._compositor = MarkerCompositor(analysis.loaded_split.tactile, tactile_pins_px)

        self._kernel_width_px = 1.5 * estimate_pin_pitch_px(self._rest_px)
        self._inverse_kernel = np.linalg.inv(self._compute_rbf_kernel(self._rest_px) + 0.1 * np.eye(len(self._rest_px)))
        self._get_resampling_matrix = cache(self._compute_resampling_matrix)

    def build_pool(
        self, generate_contact: Callable[[], TwinContact], count: int, on_progress: Callable[[], None]
    ) -> ContactPool:
        """Return a pool of `count` generated contacts. `on_progress` is called after each one."""
        pins_px = np.zeros((count, *self._rest_px.shape), np.float32)
        labels = ContactLabels.allocate(count)
        for row in range(count):
            contact = generate_contact()
            pins_px[row] = to_tactile_px(self._rest_px + contact.motion_px, self._preprocessing)
            labels.set_scene(row, contact.scene)
            on_progress()
        return ContactPool(self._compositor, pins_px, labels)

    def render(self, contact: TwinContact, rng: np.random.Generator) -> Image:
        """Return the tactile image of `contact`."""
        pins_px = to_tactile_px(self._rest_px + contact.motion_px, self._preprocessing)
        return np.asarray(self._compositor.render(pins_px[None], rng)[0])

    def render_model_only(self, contacts: EdgeContacts) -> Image:
        """Return tactile images of `contacts` from the skin model alone, with no correction or residual."""
        pins_px = to_tactile_px(self._rest_px + self._model.predict_motion_px(contacts), self._preprocessing)
        return self._compositor.render(pins_px, np.random.default_rng(0))

    def sample_rotated_contact(self, rng: np.random.Generator) -> TwinContact:
        """Return a real contact that is rotated to a random angle, and mirrored half of the time."""
        row = int(rng.integers(len(self._contacts)))
        return self._transform_real_contact(row, rng.uniform(-180, 180), mirrored=rng.random() < 0.5)

    def simulate_contact(self, mix: SceneMix, rng: np.random.Generator) -> TwinContact:
        """Return a contact with a random scene from `mix`."""
        scene = generate_random_scene(mix, rng)
        indentation_mm = max((solid.top_mm for solid in scene.target or scene.clutter), default=0.0)
        row = self._find_similar_contact(scene.pose.y_mm, indentation_mm, rng)
        rz_deg = scene.pose.rz_deg if scene.pose.indentation_mm else rng.uniform(-180, 180)
        # A data set of taps shows no drag, but its sensor will slide when it follows an edge.
        drag = None
        if not self._contacts.slides.has_motion and rng.random() >= 0.6:
            drag = Drag(*rng.normal(0, 1, 3).tolist())
        residual_weight = min(max(indentation_mm, 0.0) / max(self._poses.indentation_mm[row], 0.1), 1.0)
        mirrored = rng.random() < 0.5
        motion_px = self._simulate_motion_px(scene.target + scene.clutter, row, rz_deg, mirrored, residual_weight, drag)
        return TwinContact(scene, motion_px)

    @property
    def has_composites(self) -> bool:
        """Whether the data set has enough suitable pairs for `sample_composite` to succeed reliably."""
        return all(self._try_pairing(np.random.default_rng(seed), _MAX_PAIRING_ATTEMPTS // 50) for seed in range(5))

    def sample_composite(self, rng: np.random.Generator) -> CompositePair:
        """Return a real contact, and its sum with a second one that is at least as deep and does not touch it."""
        if pair := self._try_pairing(rng, _MAX_PAIRING_ATTEMPTS):
            return pair
        raise ThigmoError(
            f"no two contacts fit side by side; a composite needs some contacts within {NEAR_EDGE_MM:g} mm of the "
            "edge, and some that are further off the object"
        )

    def _find_similar_contact(self, y_mm: float, indentation_mm: float, rng: np.random.Generator) -> int:
        """Return the row, among a random sample, whose y and indentation are nearest to these."""
        rows = rng.integers(len(self._contacts), size=_NEIGHBOUR_CANDIDATE_COUNT)
        candidates = self._poses[rows]
        y_errors_mm = candidates.y_mm - min(y_mm, candidates.y_mm.max())
        return int(rows[np.argmin(np.hypot(y_errors_mm, 2 * (candidates.indentation_mm - indentation_mm)))])

    def _try_pairing(self, rng: np.random.Generator, max_attempts: int) -> CompositePair | None:
        poses = self._poses
        near_edge_rows = np.flatnonzero(np.abs(poses.y_mm) <= NEAR_EDGE_MM)
        if not len(near_edge_rows):
            return None
        for _ in range(max_attempts):
            first = int(near_edge_rows[rng.integers(len(near_edge_rows))])
            leaves_gap = poses.y_mm < min(-NEAR_EDGE_MM, -poses.y_mm[first] - 1.5)
            is_eligible = leaves_gap & (poses.indentation_mm >= poses.indentation_mm[first])
            if not is_eligible.any():
                continue
            # A data set with a narrow range of angles has no contact on the opposite side, so one is rotated there.
            is_opposite = np.cos(np.radians(poses.rz_deg - poses.rz_deg[first])) < -0.5
            is_preferred = is_eligible & is_opposite
            second = int(rng.choice(np.flatnonzero(is_preferred if is_preferred.any() else is_eligible)))
            rz_deg = poses.rz_deg[second] if is_opposite[second] else poses.rz_deg[first] + rng.uniform(120, 240)
            target = self._transform_real_contact(first, poses.rz_deg[first], mirrored=False)
            distractor = self._transform_real_contact(second, rz_deg, mirrored=False)
            if _check_separation(target.scene.target, distractor.scene.target):
                scene = target.scene._replace(clutter=distractor.scene.target)
                return CompositePair(target, TwinContact(scene, target.motion_px + distractor.motion_px))
        return None

    def _transform_real_contact(self, row: int, rz_deg: float, mirrored: bool) -> TwinContact:
        """Return the real contact `row` with its edge at `rz_deg`."""
        pose = EdgePose(float(self._poses.y_mm[row]), wrap_deg(rz_deg), float(self._poses.indentation_mm[row]))
        scene = Scene(target=[make_straight_edge(*pose)], clutter=[], pose=pose)
        if rz_deg == self._poses.rz_deg[row] and not mirrored:
            return TwinContact(scene, self._contacts.pins_px[row] - self._rest_px)
        return TwinContact(scene, self._simulate_motion_px(scene.target, row, rz_deg, mirrored))

    def _simulate_motion_px(
        self,
        solids: Sequence[Solid],
        row: int,
        rz_deg: float,
        mirrored: bool,
        residual_weight: float = 1.0,
        drag: Drag | None = None,
    ) -> Float64Array:
        """Return the pin motion on `solids`, with the residual of the real contact `row` rotated to `rz_deg`.

        By default, `drag` is that contact's too.
        """
        real_rz_deg = self._poses.rz_deg[row] * (-1 if mirrored else 1)
        rotation_deg = _ROTATION_STEP_DEG * round((real_rz_deg - rz_deg) / _ROTATION_STEP_DEG) % 360
        resampled_px = self._get_resampling_matrix(rotation_deg, mirrored) @ self._residuals_px[row]
        residual_px = resampled_px @ _make_transform(rotation_deg, mirrored)
        pins_px, _ = self._skin.simulate_contact(solids, drag or self._contacts.compute_drag(row, rz_deg, mirrored))
        return np.asarray(self._correction.apply(pins_px - self._rest_px) + residual_weight * residual_px)

    def _compute_resampling_matrix(self, rotation_deg: int, mirrored: bool) -> Float64Array:
        """Return the matrix that interpolates a per-pin field at the points that the transform maps onto the pins."""
        sources_px = (self._rest_px - self._centre_px) @ _make_transform(rotation_deg, mirrored).T + self._centre_px
        return self._compute_rbf_kernel(sources_px) @ self._inverse_kernel

    def _compute_rbf_kernel(self, points_px: Float64Array) -> Float64Array:
        exponents = cdist(points_px, self._rest_px, "sqeuclidean") / self._kernel_width_px**2 / 2
        return np.asarray(np.exp(-np.minimum(exponents, 30)))


def _check_separation(first: Sequence[Solid], second: Sequence[Solid]) -> bool:
    """Return whether both groups of solids touch the skin, in regions that are more than 2 px apart."""
    first_depth = render_depth_image(first)
    second_depth = render_depth_image(second)
    overlap = (cv2.dilate(first_depth, np.ones((5, 5), np.uint8)) > 0) & (second_depth > 0)
    return bool(first_depth.any() and second_depth.any() and not overlap.any())


def _make_transform(rotation_deg: float, mirrored: bool) -> Float64Array:
    """Return the matrix, for row vectors, that flips left and right if `mirrored`, and then rotates."""
    return np.diag([-1.0 if mirrored else 1.0, 1.0]) @ make_rotation_matrix(rotation_deg)
