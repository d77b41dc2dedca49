"""The base struct and the bounded number types of configs and commands."""

from typing import Annotated

import msgspec
from msgspec import Meta

# A bound on each side also keeps NaN and infinity out of configs and commands.
Coordinate = Annotated[float, Meta(ge=-10_000, le=10_000)]
Positive = Annotated[float, Meta(gt=0, le=100_000)]
Slope = Annotated[float, Meta(ge=-0.2, le=0.2)]
# ConDepNet is trained to 8.5 mm, so it might never report that a limit much beyond 7 mm has been exceeded.
Depth = Annotated[float, Meta(gt=0, le=7)]
# A minimum and a maximum.
Range = tuple[float, float]


class StrictStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every struct that is read from user input. An unknown key is an error."""
