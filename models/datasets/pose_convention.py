"""The axes, signs and offsets that relate a data set's poses to thigmo's."""

from typing import Literal

import msgspec

from thigmo.realtime.config.constraints import Coordinate, StrictStruct
from thigmo.realtime.geometry.angles import wrap_deg

SIGN_FIELDS = ("across_axis", "y_sign", "rz_sign", "z_sign")
OFFSET_FIELDS = ("y_offset_mm", "rz_offset_deg", "z_offset_mm")

Sign = Literal[-1, 1]
EvidenceSource = Literal["images", "depth images", "labels", "assumed", "given"]


class Evidence(StrictStruct, frozen=True):
    """`uncertainty` is a standard error for an offset, and for a sign or an axis the probability that it is wrong."""

    source: EvidenceSource
    uncertainty: float | None = None


class Convention(StrictStruct, frozen=True):
    """Each table value is the sign times thigmo's value, plus the offset. For z, thigmo's value is the indentation."""

    across_axis: Literal["x", "y"] = "y"
    y_sign: Sign = 1
    y_offset_mm: Coordinate = 0.0
    rz_sign: Sign = 1
    rz_offset_deg: Coordinate = 0.0
    z_sign: Sign = 1
    z_offset_mm: Coordinate = 0.0
    evidence: dict[str, Evidence] = msgspec.field(default_factory=dict)

    @property
    def depth_assumed(self) -> bool:
        """Whether `z_offset_mm` is assumed. ConDepNet's depths then have a constant error until a touch-off."""
        return self.evidence.get("z_offset_mm") == Evidence("assumed")

    @property
    def paired(self) -> bool:
        """Whether the data set's own depth images agree with its poses and its camera images."""
        return all(self.evidence.get(name, Evidence("given")).source == "depth images" for name in OFFSET_FIELDS)

    def describe(self) -> dict[str, dict[str, object]]:
        """Return the value, source and uncertainty of each field that has evidence."""
        return {
            name: {"value": getattr(self, name), **msgspec.structs.asdict(self.evidence[name])}
            for name in self.__struct_fields__
            if name in self.evidence
        }

    def apply(self, y_mm: float, rz_deg: float) -> tuple[float, float]:
        """Convert thigmo's `y_mm` and `rz_deg` to the data set's convention."""
        return self.y_sign * y_mm + self.y_offset_mm, wrap_deg(self.rz_sign * rz_deg + self.rz_offset_deg)
