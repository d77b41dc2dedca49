import pytest

from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.sensing.pca.concave_corner import ConcaveCornerCompensator

STEP_MM = 1 / 3


def compute_corrections_mm(convexity_deg_per_mm, direction_sign):
    compensator = ConcaveCornerCompensator()
    headings_deg = [wrap_deg(175 + direction_sign * convexity_deg_per_mm * step * STEP_MM) for step in range(36)]
    return [compensator.estimate_correction_mm(heading_deg, STEP_MM, direction_sign) for heading_deg in headings_deg]


@pytest.mark.parametrize("direction_sign", [1, -1])
def test_correction_applies_only_when_entering_concave_corner(direction_sign):
    concave_mm = compute_corrections_mm(-8, direction_sign)
    assert concave_mm[0] == 0
    assert 1 < concave_mm[6] <= 1.8
    assert concave_mm[-1] == 0
    assert not any(compute_corrections_mm(8, direction_sign))
    assert not any(compute_corrections_mm(0, direction_sign))
