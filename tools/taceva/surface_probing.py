"""Finds the height at which the sensor first touches the indenter, from the force during a stepwise descent."""

from statistics import linear_regression
from typing import NamedTuple

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.indenter_client import IndenterClient, IndenterPose
from thigmo.tools.taceva.plan import Plan

_MAX_TRAVEL_MM = 12.0
# A coarse step is the smallest of these: a length, a fraction of the plan's depth, and the length that adds a
# fraction of the force limit.
_MAX_COARSE_STEP_MM = 0.8
_COARSE_DEPTH_FRACTION = 0.6
_COARSE_FORCE_FRACTION = 0.3
# A back-off step is this multiple of the indentation that the force implies.
_BACK_OFF_FACTOR = 1.35
# The skin is released below this fraction of the contact threshold.
_RELEASE_FRACTION = 0.5
# The second reading aims for this multiple of the contact threshold.
_SECOND_READING_FACTOR = 3.0
# A reading below the threshold is in contact if it exceeds the one before by this fraction of the threshold.
_MIN_RISE_FRACTION = 0.25


class SurfaceContact(NamedTuple):
    # Its z is extrapolated to zero force, because a soft skin is already indented when the force reaches the threshold.
    position: IndenterPose
    stiffness_n_per_mm: float


class _ProbeReading(NamedTuple):
    position: IndenterPose
    force_n: float


def probe_surface(indenter: IndenterClient, plan: Plan, expected_stiffness_n_per_mm: float | None) -> SurfaceContact:
    """Descend from the current position of `indenter`, and return the contact below it.

    With an `expected_stiffness_n_per_mm` and coarse-to-fine probing, coarse steps precede the steps of `plan.step_mm`.
    """
    min_z_mm = indenter.position.z_mm - _MAX_TRAVEL_MM
    if expected_stiffness_n_per_mm and plan.probing == "coarse-to-fine":
        coarse_step_mm = min(
            _MAX_COARSE_STEP_MM,
            _COARSE_DEPTH_FRACTION * plan.depth_mm,
            _COARSE_FORCE_FRACTION * indenter.limit_n / expected_stiffness_n_per_mm,
        )
        *_, coarse_contact = _move_down_to_contact(indenter, max(coarse_step_mm, plan.step_mm), min_z_mm)
        _release_contact(indenter, plan, coarse_contact.force_n, expected_stiffness_n_per_mm)
    *approach, first = _move_down_to_contact(indenter, plan.step_mm, min_z_mm)
    second = _measure_second_reading(indenter, plan, first, expected_stiffness_n_per_mm)

    first_z_mm = first.position.z_mm
    stiffness_n_per_mm = (second.force_n - first.force_n) / max(first_z_mm - second.position.z_mm, plan.step_mm / 2)
    # The force one step higher was at most the threshold, which bounds the height of first contact.
    max_surface_z_mm = first_z_mm + plan.step_mm + indenter.threshold_n / stiffness_n_per_mm
    surface_z_mm = first_z_mm + first.force_n / stiffness_n_per_mm
    # Readings below the threshold shorten the extrapolation, and so reduce its bias and noise on a soft skin.
    if light_readings := _select_light_readings(approach, indenter.threshold_n):
        readings = [*light_readings, first, second]
        forces_n = [reading.force_n for reading in readings]
        heights_mm = [reading.position.z_mm for reading in readings]
        surface_z_mm = linear_regression(forces_n, heights_mm).intercept
    return SurfaceContact(first.position._replace(z_mm=min(surface_z_mm, max_surface_z_mm)), stiffness_n_per_mm)


def _move_and_measure(indenter: IndenterClient, z_mm: float) -> _ProbeReading:
    indenter.move_to(z_mm=z_mm)
    return _ProbeReading(*indenter.measure_force())


def _move_down_to_contact(indenter: IndenterClient, step_mm: float, min_z_mm: float) -> list[_ProbeReading]:
    """Descend in steps of `step_mm` until the force exceeds the threshold. Return the reading after each step."""
    readings = []
    while indenter.position.z_mm > min_z_mm:
        reading = _move_and_measure(indenter, indenter.position.z_mm - step_mm)
        readings.append(reading)
        if reading.force_n > indenter.threshold_n:
            return readings
    raise ThigmoError(
        f"nothing was touched within {_MAX_TRAVEL_MM:g} mm of descent; check area_mm and the indenter's position"
    )


def _release_contact(indenter: IndenterClient, plan: Plan, force_n: float, stiffness_n_per_mm: float) -> None:
    """Rise completely out of contact, because hysteresis lowers the force of a skin that is only partly unloaded."""
    max_z_mm = indenter.position.z_mm + plan.depth_mm + _MAX_COARSE_STEP_MM
    while force_n > _RELEASE_FRACTION * indenter.threshold_n:
        back_off_mm = min(_BACK_OFF_FACTOR * force_n / stiffness_n_per_mm, 2 * _MAX_COARSE_STEP_MM)
        force_n = _move_and_measure(indenter, indenter.position.z_mm + back_off_mm + plan.step_mm / 2).force_n
        if indenter.position.z_mm > max_z_mm:
            raise ThigmoError(f"the force stays at {force_n:.3f} N as the tip rises; the force sensor may have drifted")


def _measure_second_reading(
    indenter: IndenterClient, plan: Plan, first: _ProbeReading, expected_stiffness_n_per_mm: float | None
) -> _ProbeReading:
    """Indent further until the force exceeds that of `first` by the threshold, or by half of the plan's depth."""
    threshold_n = indenter.threshold_n
    step_mm = plan.step_mm
    if expected_stiffness_n_per_mm:
        predicted_mm = (_SECOND_READING_FACTOR * threshold_n - first.force_n) / expected_stiffness_n_per_mm
        step_mm = max(min(predicted_mm, plan.depth_mm / 4), plan.step_mm)
    second = first
    while (
        second.force_n < first.force_n + threshold_n and first.position.z_mm - second.position.z_mm < plan.depth_mm / 2
    ):
        second = _move_and_measure(indenter, indenter.position.z_mm - step_mm)
        step_mm = plan.step_mm
    if second.force_n < first.force_n + threshold_n / 2:
        raise ThigmoError(
            f"the force stays at {second.force_n:.3f} N as the tip descends; the force sensor may have drifted"
        )
    return second


def _select_light_readings(readings: list[_ProbeReading], threshold_n: float) -> list[_ProbeReading]:
    """Return the final `readings` over which the force rose at every step."""
    start = len(readings)
    while start > 1 and readings[start - 1].force_n - readings[start - 2].force_n > _MIN_RISE_FRACTION * threshold_n:
        start -= 1
    return readings[start:]
