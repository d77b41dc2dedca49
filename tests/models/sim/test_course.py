import pytest
import shapely

from thigmo.models.sim.course import lay_course
from thigmo.models.sim.shapes import SHAPES, generate_random_shape


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("seed", range(5))
def test_bolts_are_7_to_12_mm_from_the_edge_and_protrude_up_to_3_mm(name, seed):
    course = lay_course(SHAPES[name], seed)
    body = shapely.Polygon(course.outline_mm)
    assert len(course.distractors) == round(course.perimeter_mm / 30) >= 4
    for (bolt,) in course.distractors:
        assert 6.99 <= body.distance(shapely.Polygon(bolt.outline_mm).centroid) <= 12
        assert 0 <= bolt.top_mm <= 3


@pytest.mark.parametrize("seed", range(100, 120))
def test_everyday_distractors_do_not_overlap_a_random_shape(seed):
    course = lay_course(generate_random_shape(seed), seed, "everyday")
    body = shapely.Polygon(course.outline_mm)
    assert 299 <= body.length <= 520
    assert len(course.distractors) >= 4
    assert all(body.distance(shapely.Polygon(part.outline_mm)) >= 1 for part in course.solids[1:])
