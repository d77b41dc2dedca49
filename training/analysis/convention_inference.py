"""Infer a data set's axes, signs and origins from the motion of its pins."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize
from scipy.special import ndtr

from thigmo.models.datasets.pose_convention import OFFSET_FIELDS, Convention, Evidence
from thigmo.models.datasets.poses import Slides, TablePoses
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import EdgePose, make_straight_edge, make_surface
from thigmo.models.sim.tactip.skin_model import Drag, compute_indentation_map
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.training.analysis.edge_contacts import EdgeContacts, EdgePoses, ObservedContacts, SkinLoad
from thigmo.training.analysis.pin_spread import MIN_POSE_DEVIATION, choose_across_axis, estimate_spread_slopes
from thigmo.training.analysis.skin_identification import FIT_CONTACT_COUNT, SkinModel, estimate_initial_model, fit_skin
from thigmo.training.analysis.surface_sets import SurfaceSetError

# The skin model's bias, which more contacts do not reduce. Measured on data sets that have paired depth images.
_MODEL_BIAS_MM = 1.0
_MODEL_BIAS_DEG = 1.5
_SEARCH_ANGLES_DEG = range(-180, 180, 30)
_MAX_WALL_TILT_DEG = 50
# How much better a wall must fit than an edge, in standard errors. Real walls give about 5, and real edges -3 to -15.
_MIN_WALL_Z_SCORE = 3.0
_PLAUSIBLE_INDENTATION_MM = (0.5, 7.0)
_NOMINAL_INDENTATION_MM = 2.5
_DAMPED_COMPONENT_COUNT = 8
_DEPTH_IMAGES_PER_FIT = 60
_MAX_RELATIVE_DEPTH_ERROR = 0.15


class _DepthImageFit(NamedTuple):
    offset: EdgePose
    standard_errors: EdgePose


def infer_convention(
    observed: ObservedContacts, layout_default: Convention, overrides: Mapping[str, Any]
) -> tuple[Convention, SkinModel]:
    """Return the convention of `observed`, with evidence for each field, and a skin model to start the final fit from.

    `layout_default` supplies the z sign and origin, and `overrides` holds the `Convention` fields that the user set.
    """
    model = estimate_initial_model(observed.pins_px)
    matcher = _MotionMatcher(observed, model)
    convention = _infer_rotation(matcher, _infer_translation(observed, layout_default, overrides), overrides)
    _reject_wall(matcher, convention, _infer_translation(observed, layout_default, {}))

    free_offsets = [field for field, name in zip(EdgePose._fields, OFFSET_FIELDS, strict=True) if name not in overrides]
    fit = fit_skin(observed.to_edge_contacts(convention), model, free_offsets)
    # The z offset is free so that it does not bias the others. It trades off against stiffness, so it is discarded.
    convention = _shift_convention(convention, fit.offset._replace(indentation_mm=0.0))
    y_error_mm = round(math.hypot(fit.standard_errors.y_mm, _MODEL_BIAS_MM), 2)
    rz_error_deg = round(math.hypot(fit.standard_errors.rz_deg, _MODEL_BIAS_DEG), 2)
    evidence = convention.evidence | {
        "y_offset_mm": Evidence("images", y_error_mm),
        "rz_offset_deg": Evidence("images", rz_error_deg),
        "z_offset_mm": Evidence("assumed"),
    }

    depth_fit = None
    if observed.depth_images is not None:
        depth_fit = _fit_depth_images(EdgePoses.from_table(observed.poses, convention), observed.depth_images)
    nominal_origin_mm = _find_nominal_origin_mm(observed.poses, convention)
    if depth_fit and abs(depth_fit.offset.y_mm) < 3 * y_error_mm and abs(depth_fit.offset.rz_deg) < 3 * rz_error_deg:
        convention = _shift_convention(convention, depth_fit.offset)
        for name, error in zip(OFFSET_FIELDS, depth_fit.standard_errors, strict=True):
            evidence[name] = Evidence("depth images", error)
    elif abs(nominal_origin_mm - convention.y_offset_mm) < 2 * y_error_mm:
        convention = replace(convention, y_offset_mm=nominal_origin_mm)
        evidence["y_offset_mm"] = Evidence("labels", y_error_mm)
    evidence |= dict.fromkeys(overrides, Evidence("given"))
    return replace(convention, **overrides, evidence=evidence), fit.model


def _find_nominal_origin_mm(poses: TablePoses, convention: Convention) -> float:
    """Return zero or the middle of the across axis's range, whichever is nearer to the fitted `y_offset_mm`.

    Collectors put the edge at one of these, more accurately than the fit can locate it.
    """
    middle_mm = round(_compute_midrange(poses.get_axis_mm(convention.across_axis)), 1)
    if abs(middle_mm) <= 0.5:
        return 0.0
    return min(0.0, middle_mm, key=lambda origin_mm: abs(origin_mm - convention.y_offset_mm))


def _shift_convention(convention: Convention, offset: EdgePose) -> Convention:
    """Return the convention under which every converted pose is larger by `offset`."""

    def round_offset(value: float) -> float:
        return round(value, 2) + 0.0  # Adding zero turns -0.0 into 0.0.

    return replace(
        convention,
        y_offset_mm=round_offset(convention.y_offset_mm - offset.y_mm * convention.y_sign),
        rz_offset_deg=round_offset(wrap_deg(convention.rz_offset_deg - offset.rz_deg * convention.rz_sign)),
        z_offset_mm=round_offset(convention.z_offset_mm - offset.indentation_mm * convention.z_sign),
    )


def _infer_translation(
    observed: ObservedContacts, layout_default: Convention, overrides: Mapping[str, Any]
) -> Convention:
    """Infer `across_axis`, `y_sign` and `z_sign`: pins move apart as the tip moves onto the object or indents it."""
    slopes = estimate_spread_slopes(observed.pins_px, observed.poses.position_mm)
    likelier_axis, axis_error_probability = choose_across_axis(slopes)
    axis = overrides.get("across_axis", likelier_axis)
    if not slopes[axis]:
        constant_axes = f"{axis} is" if slopes["x"] or slopes["y"] else "x and y are"
        raise ThigmoError(f"the poses never cross an edge: {constant_axes} constant")
    z_sign = overrides.get("z_sign", int(np.sign(slopes["z"])) or layout_default.z_sign)
    # Use the layout's z origin, mirrored if z is, unless that makes the mean indentation implausible.
    mean_z_mm = float(observed.poses.z_mm.mean())
    z_origin_mm = layout_default.z_offset_mm * z_sign * layout_default.z_sign
    min_indentation_mm, max_indentation_mm = _PLAUSIBLE_INDENTATION_MM
    if not min_indentation_mm <= z_sign * (mean_z_mm - z_origin_mm) <= max_indentation_mm:
        z_origin_mm = mean_z_mm - z_sign * _NOMINAL_INDENTATION_MM
    convention = Convention(
        across_axis=axis,
        y_sign=1 if slopes[axis] > 0 else -1,
        y_offset_mm=_compute_midrange(observed.poses.get_axis_mm(axis)),
        z_sign=z_sign,
        z_offset_mm=z_origin_mm,
        evidence={
            "across_axis": Evidence("images", round(axis_error_probability, 6)),
            "y_sign": _make_sign_evidence(slopes[axis]),
            "z_sign": _make_sign_evidence(slopes["z"]) if slopes["z"] else Evidence("assumed"),
        },
    )
    return replace(convention, **overrides)


class _MotionMatcher:
    """Correlates simulated pin motion with that of the first contacts. A score has one term for each contact."""

    def __init__(self, observed: ObservedContacts, model: SkinModel) -> None:
        self.poses = observed.poses[:FIT_CONTACT_COUNT]
        self._pins_px = observed.pins_px[:FIT_CONTACT_COUNT]
        self._model = model
        real_motion = _flatten_centred(self._pins_px)
        # Sliding dominates the first principal components. Damping them leaves the motion due to the contact's shape.
        _, singular_values, components = np.linalg.svd(real_motion, full_matrices=False)
        count = _DAMPED_COMPONENT_COUNT
        attenuation = 1 - singular_values[count] / (singular_values[:count] + 1e-9)
        self._damping = np.eye(real_motion.shape[1]) - components[:count].T * attenuation @ components[:count]
        self._real_motion = real_motion @ self._damping

    def score_edge(self, convention: Convention) -> Float64Array:
        """Score the hypothesis that the contacts are with an edge, and that their poses follow `convention`."""
        poses = EdgePoses.from_table(self.poses, convention)
        contacts = EdgeContacts(self._pins_px, poses, Slides.make_zero(len(poses)))
        return self._score_motion(self._model.predict_motion_px(contacts))

    def score_surface(self, tilts_deg: Float64Array, uphill_deg: float, depths_mm: Float64Array) -> Float64Array:
        """Score the hypothesis that the contacts are with a plane that rises toward `uphill_deg` in the image."""
        planes = (make_surface(tilt, uphill_deg, depth) for tilt, depth in zip(tilts_deg, depths_mm, strict=True))
        drape_mm = self._model.mechanics.drape_mm
        loads = [SkinLoad(compute_indentation_map([plane], drape_mm), Drag(0.0, 0.0, 0.0)) for plane in planes]
        return self._score_motion(self._model.predict_from_loads(loads))

    def _score_motion(self, motion_px: Float64Array) -> Float64Array:
        simulated = _flatten_centred(motion_px) @ self._damping
        return np.asarray((simulated * self._real_motion).sum(axis=1) / (np.linalg.norm(simulated) + 1e-9))


def _infer_rotation(matcher: _MotionMatcher, convention: Convention, overrides: Mapping[str, Any]) -> Convention:
    """Return `convention` with the `rz_sign` and `rz_offset_deg` whose simulated motion best matches the real one."""
    rz_varies = matcher.poses.rz_deg.std() > MIN_POSE_DEVIATION
    signs = [convention.rz_sign] if "rz_sign" in overrides or not rz_varies else [1, -1]
    offsets_deg = [convention.rz_offset_deg] if "rz_offset_deg" in overrides else _SEARCH_ANGLES_DEG
    candidates = (replace(convention, rz_sign=sign, rz_offset_deg=offset) for sign in signs for offset in offsets_deg)
    scored = [(candidate, matcher.score_edge(candidate)) for candidate in candidates]
    (best, best_score), *others = sorted(scored, key=lambda pair: -pair[1].sum())
    margins = next((best_score - score for other, score in others if other.rz_sign != best.rz_sign), None)
    evidence = Evidence("assumed") if margins is None else _make_sign_evidence(_compute_z_score(margins))
    return replace(best, evidence={**best.evidence, "rz_sign": evidence})


def _reject_wall(matcher: _MotionMatcher, inferred: Convention, unconstrained: Convention) -> None:
    """Raise `SurfaceSetError` if the pins move as they would with the across axis as a wall's depth and Rz its tilt.

    The wall must fit better than the edge of `inferred`, and than that of `unconstrained` (which has none of the user's
    overrides) at every angle.
    """
    angles_deg = matcher.poses.rz_deg
    if np.ptp(angles_deg) > 2 * _MAX_WALL_TILT_DEG:
        return
    tilts_deg = angles_deg - _compute_midrange(angles_deg)
    depths_mm = (_NOMINAL_INDENTATION_MM + EdgePoses.from_table(matcher.poses, unconstrained).y_mm).clip(0.1, 7.0)
    wall_score = max((matcher.score_surface(tilts_deg, angle, depths_mm) for angle in _SEARCH_ANGLES_DEG), key=np.sum)
    edges = [inferred]
    for sign in (1, -1):
        edges += [replace(unconstrained, rz_sign=sign, rz_offset_deg=angle) for angle in _SEARCH_ANGLES_DEG]
    if all(_compute_z_score(wall_score - matcher.score_edge(edge)) > _MIN_WALL_Z_SCORE for edge in edges):
        raise SurfaceSetError(
            f"the pins move as they do on a wall, with {unconstrained.across_axis} as the depth and Rz as the tilt"
        )


def _compute_midrange(values: Float64Array) -> float:
    return float(values.min() + values.max()) / 2


def _compute_z_score(differences: Float64Array) -> float:
    """Return the mean of `differences`, in standard errors."""
    return float(differences.mean() * math.sqrt(len(differences)) / (differences.std() + 1e-12))


def _make_sign_evidence(z_score: float) -> Evidence:
    return Evidence("images", round(float(ndtr(-abs(z_score))), 6))


def _flatten_centred(pins_px: Float64Array) -> Float64Array:
    return np.reshape(pins_px - pins_px.mean(axis=0), (len(pins_px), -1))


def _fit_depth_images(poses: EdgePoses, depth_images: Image) -> _DepthImageFit | None:
    """Return the offset with which `poses` render as `depth_images`, or None if there is no such offset.

    Even and odd rows are fitted separately, and their difference gives the standard errors.
    """
    even_rows = slice(0, 2 * _DEPTH_IMAGES_PER_FIT, 2)
    odd_rows = slice(1, 2 * _DEPTH_IMAGES_PER_FIT, 2)
    even_offset = _fit_pose_offset(poses[even_rows], depth_images[even_rows])
    odd_offset = _fit_pose_offset(poses[odd_rows], depth_images[odd_rows])
    if even_offset is None or odd_offset is None:
        return None
    mean_offset = (even_offset + odd_offset) / 2
    standard_errors = np.maximum(np.abs(even_offset - odd_offset) / 2, 0.01).round(2)
    return _DepthImageFit(EdgePose(*mean_offset.tolist()), EdgePose(*standard_errors.tolist()))


def _fit_pose_offset(poses: EdgePoses, depth_images: Image) -> Float64Array | None:
    """Return the values of the best `EdgePose` offset, or None if the rendered images still differ too much."""
    expected = depth_images.astype(np.int16)

    def compute_relative_error(offset: Float64Array) -> float:
        shifted = poses.add_offset(EdgePose(*offset)).to_list()
        rendered = [render_depth_image([make_straight_edge(*pose)]) for pose in shifted]
        return float(np.abs(expected - rendered).sum() / max(expected.sum(), 1))

    initial_steps = EdgePose(y_mm=0.5, rz_deg=3.0, indentation_mm=0.5)
    options = {"initial_simplex": np.vstack([np.zeros(3), np.diag(initial_steps)]), "xatol": 0.005, "fatol": 1e-3}
    result = minimize(compute_relative_error, np.zeros(3), method="Nelder-Mead", options=options)
    return np.asarray(result.x) if result.fun <= _MAX_RELATIVE_DEPTH_ERROR else None
