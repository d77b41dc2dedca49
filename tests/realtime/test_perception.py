import math

import numpy as np
import pytest

from thigmo.realtime.perception import perceive_depth


@pytest.mark.parametrize("cell", [(0, 0), (20, 20), (39, 39)])
def test_nan_in_any_depth_cell_reaches_maximum_depth(networks, cell):
    depth_mm = np.ones((40, 40), np.float32)
    depth_mm[10, 10] = 2.5
    assert perceive_depth(networks, depth_mm, True).touch.deepest_mm == 2.5
    depth_mm[cell] = math.nan
    assert math.isnan(perceive_depth(networks, depth_mm, True).touch.deepest_mm)
