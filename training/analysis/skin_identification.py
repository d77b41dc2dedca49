"""Fit the simulated skin to the pin motion of a real sensor. Positions are in camera pixels."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace
from scipy.optimize import approx_fprime, least_squares

from thigmo.models.marker_field import fit_field_circle
from thigmo.models.sim.geometry.edge_features import EdgePose
from thigmo.models.sim.tactip.skin_model import MeasuredLayout, Mechanics, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.array_types import Float64Array
from thigmo.training.analysis.edge_contacts import ZERO_OFFSET, EdgeContacts, SkinLoad

FIT_CONTACT_COUNT = 200
_PARAMETER_BOUNDS = {
    "distortion": (-0.25, 0.6),
    "reach_deg": (30, 75),
    "drape_mm": (1, 15),
    "near_mm": (0.8, 6),
    "far_mm": (3, 20),
    "slip_mm": (0.1, 5),
}
_LENS_FIELDS = ("centre_x_px", "centre_y_px", "distortion")
_ROUND_COUNT = 3
_EVALUATIONS_PER_ROUND = 4
# A parameter that moves by its prior scale costs as much as one residual of this size. This keeps parameters that the
# data do not constrain at their initial values.
_PRIOR_WEIGHT_PX = 20.0
_OFFSET_PRIOR_SCALE = EdgePose(y_mm=5.0, rz_deg=30.0, indentation_mm=2.0)


class SkinModel(NamedTuple):
    """The parameters of a simulated skin."""

    layout: MeasuredLayout
    mechanics: Mechanics

    def predict_motion_px(self, contacts: EdgeContacts) -> Float64Array:
        """Return each pin's displacement from rest in each of `contacts`, as contact x pin x 2."""
        return self.predict_from_loads(contacts.compute_loads(self.mechanics.drape_mm))

    def predict_from_loads(self, loads: list[SkinLoad]) -> Float64Array:
        """Return each pin's displacement from rest in pixels under each of `loads`, as load x pin x 2."""
        skin = Skin(self.layout, self.mechanics)
        positions_px = np.array([skin.compute_pin_positions(*load)[0] for load in loads])
        return np.asarray(positions_px - skin.rest_px)

    def score(self, contacts: EdgeContacts) -> dict[str, float]:
        """Return the RMS motion and RMS error in pixels, about each pin's mean, and the variance explained."""
        residuals_px = contacts.pins_px - self.predict_motion_px(contacts)
        motion_px = float(np.sqrt(2 * contacts.pins_px.var(axis=0).mean()))
        error_px = float(np.sqrt(2 * residuals_px.var(axis=0).mean()))
        variance_explained = 1 - (error_px / motion_px) ** 2
        return {"real_motion_px": motion_px, "motion_error_px": error_px, "variance_explained": variance_explained}


class SkinFit(NamedTuple):
    """A fitted model, the offset that the fit added to every pose, and that offset's standard errors."""

    model: SkinModel
    offset: EdgePose
    standard_errors: EdgePose


def estimate_initial_model(pins_px: Float64Array) -> SkinModel:
    """Return the built-in sensor with the nearest pin count, scaled to `pins_px` (contact x pin x 2)."""
    rest_px = pins_px.mean(axis=0)
    template = min(SENSORS.values(), key=lambda sensor: abs(len(sensor.layout.compute_rest_px()) - len(rest_px)))
    centre_px, radius_px = fit_field_circle(rest_px)
    scale = radius_px / template.layout.radius_px
    scaled = {name: getattr(template.mechanics, name) * scale for name in Mechanics.__struct_fields__ if "_px" in name}
    layout = MeasuredLayout(rest_px, centre_px[0], centre_px[1], radius_px, template.layout.distortion)
    return SkinModel(layout, replace(template.mechanics, **scaled))


def fit_skin(contacts: EdgeContacts, initial_model: SkinModel, free_offsets: Collection[str] = ()) -> SkinFit:
    """Fit the lens and the mechanics to the first `FIT_CONTACT_COUNT` of `contacts`, by least squares.

    `free_offsets` names the `EdgePose` fields whose origin is uncertain. An offset is fitted for each.
    """
    contacts = contacts[:FIT_CONTACT_COUNT]
    layout = initial_model.layout
    model_fields = (*_LENS_FIELDS, *Mechanics.__struct_fields__)
    is_free = np.array([name in free_offsets for name in EdgePose._fields])
    # The loads depend on only four of the parameters.
    compute_loads = lru_cache(2)(contacts.compute_loads)
    lens_values = [getattr(layout, name) for name in _LENS_FIELDS]
    initial_values = np.array([*lens_values, *astuple(initial_model.mechanics), *ZERO_OFFSET])
    prior_scales = _compute_prior_scales(contacts, initial_model)

    def unpack_parameters(values: Float64Array) -> tuple[SkinModel, EdgePose]:
        lens, mechanics, offset = np.split(values, [len(_LENS_FIELDS), len(model_fields)])
        fitted_layout = layout._replace(**dict(zip(_LENS_FIELDS, lens.tolist(), strict=True)))
        return SkinModel(fitted_layout, Mechanics(*mechanics.tolist())), EdgePose(*(offset * is_free).tolist())

    def estimate_rest_positions_px(values: Float64Array) -> Float64Array:
        model, offset = unpack_parameters(values)
        return contacts.pins_px - model.predict_from_loads(compute_loads(model.mechanics.drape_mm, offset))

    def compute_residuals(values: Float64Array) -> Float64Array:
        rest_px = estimate_rest_positions_px(values)
        return np.append(rest_px - rest_px.mean(axis=0), _PRIOR_WEIGHT_PX * (values - initial_values) / prior_scales)

    def compute_jacobian(values: Float64Array) -> Float64Array:
        # The steps are large because the indentation map is computed on a grid, in float32.
        return np.asarray(approx_fprime(values, compute_residuals, 0.02 * prior_scales))

    bounds = np.transpose(
        [_PARAMETER_BOUNDS.get(name, (-np.inf, np.inf)) for name in (*model_fields, *EdgePose._fields)]
    )
    values = initial_values
    for _ in range(_ROUND_COUNT):
        result = least_squares(
            compute_residuals,
            values,
            compute_jacobian,
            bounds,
            x_scale=prior_scales,
            ftol=0.01,
            max_nfev=_EVALUATIONS_PER_ROUND,
        )
        values = result.x
        # A pin's rest position determines where it samples the indentation map, so it is refined between rounds.
        layout = layout._replace(positions_px=estimate_rest_positions_px(values).mean(axis=0))
    model, offset = unpack_parameters(values)
    errors = _estimate_standard_errors(result.jac, result.fun, len(contacts))
    return SkinFit(model, offset, EdgePose(*errors[len(model_fields) :].tolist()))


def _compute_prior_scales(contacts: EdgeContacts, model: SkinModel) -> Float64Array:
    """Return how far each lens parameter, mechanical parameter and pose offset is expected to move."""
    # Unless the edge was met from all sides, a shifted centre cannot be told from a rotated camera, so it is held.
    covers_all_angles = abs(np.exp(1j * np.radians(contacts.poses.rz_deg)).mean()) < 0.3
    centre_scale_px = 0.01 * model.layout.radius_px if covers_all_angles else 0.01
    distortion_scale = 0.2
    mechanics_scales = np.maximum(np.abs(astuple(model.mechanics)), 0.05)
    return np.array([centre_scale_px, centre_scale_px, distortion_scale, *mechanics_scales, *_OFFSET_PRIOR_SCALE])


def _estimate_standard_errors(jacobian: Float64Array, residuals: Float64Array, contact_count: int) -> Float64Array:
    """Return cluster-robust standard errors: one contact's pin errors are correlated, so it is one observation."""
    parameter_count = jacobian.shape[1]
    pin_gradients = (jacobian * residuals[:, None])[:-parameter_count]
    contact_gradients = pin_gradients.reshape(contact_count, -1, parameter_count).sum(axis=1)
    return np.asarray(np.linalg.norm(contact_gradients @ np.linalg.pinv(jacobian.T @ jacobian), axis=0))
