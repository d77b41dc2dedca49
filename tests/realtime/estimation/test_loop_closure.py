import math

from hypothesis import given
from hypothesis import strategies as st

from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.estimation.loop_closure import LoopClosureDetector
from thigmo.realtime.types import Pose


def build_edge(x_mm, y_mm, inward_deg):
    return EdgeEstimate(x_mm, y_mm, 0, inward_deg, observed_s=0, heading_change_deg=0, ahead_mm=5, confidence=1)


def build_circle_edge(centre_x_mm, radius_mm, arc_length_mm):
    angle = arc_length_mm / radius_mm
    return build_edge(centre_x_mm + radius_mm * math.cos(angle), radius_mm * math.sin(angle), math.degrees(angle) + 180)


def follow_edges(edges):
    """Return the outcome, "lap", "circling" or None, and the distance travelled."""
    detector = LoopClosureDetector(edges[0], 1, 0)
    for edge in edges:
        detector.extend(edge, 0)
        if detector.is_circling:
            return "circling", detector.travelled_mm
        if detector.is_closed(Pose(edge.x_mm, edge.y_mm, 0, 0)):
            return "lap", detector.travelled_mm
    return None, detector.travelled_mm


@given(st.floats(0, 3), st.floats(8, 30), st.floats(0.1, 1.2), st.floats(0, 50))
def test_return_to_start_closes_lap_at_any_step_length(centre_x_mm, radius_mm, step_mm, start_mm):
    step_count = int(8 * radius_mm / step_mm)
    edges = [build_circle_edge(centre_x_mm, radius_mm, start_mm + step * step_mm) for step in range(step_count)]
    outcome, travelled_mm = follow_edges(edges)
    assert outcome == "lap"
    assert abs(travelled_mm - math.tau * radius_mm) < 2


def test_loop_that_excludes_start_is_circling():
    approach = [build_edge(6, y_mm, 180) for y_mm in range(-30, 0)]
    outcome, _ = follow_edges([*approach, *(build_circle_edge(0, 6, arc_length_mm) for arc_length_mm in range(80))])
    assert outcome == "circling"
