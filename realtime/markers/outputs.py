"""The layout of the marker networks' inputs and outputs, which training and inference share."""

from enum import IntEnum


class ContactFeature(IntEnum):
    """What the sensor touches. PoseNet's first outputs are the logits of these."""

    NONE = 0
    EDGE = 1
    SURFACE = 2
    OTHER = 3
    INVALID = 4


# After the logits come these regressions, the cosines of the two Rz, and the log of each regression's Laplace scale.
# The two Rz regressions themselves hold the sines, to the same arbitrary length as the cosines.
# The edge is estimated twice: assuming that its top is level, and allowing for tilt, which makes y less certain.
# The tilt is the right and down components of the normal into the surface, in the sensor's axes.
REGRESSIONS = (
    "y_mm",
    "rz",
    "tilted_y_mm",
    "tilted_rz",
    "indentation_mm",
    "normal_x",
    "normal_y",
    "shear_x_mm",
    "shear_y_mm",
    "shear_rz_rad",
)
OUTPUT_SIZE = len(ContactFeature) + 2 * len(REGRESSIONS) + 2
EMBEDDING_SIZE = 256
# TacSalNet's expected target: 1 if there is one, its y in mm, and the sine and cosine of its Rz. All 0 for none.
EXPECTATION_SIZE = 4
