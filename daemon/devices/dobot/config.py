"""The `[arm]` keys that only the Dobot drivers read. `ArmConfig` inherits them; other drivers use `[arm.options]`."""

from typing import Annotated

from msgspec import Meta

from thigmo.realtime.config.constraints import StrictStruct

_Port = Annotated[int, Meta(ge=1, le=65535)]


class DobotKeys(StrictStruct, frozen=True, kw_only=True):
    # MG400.
    dashboard_port: _Port = 29999
    motion_port: _Port = 30003
    feedback_port: _Port = 30004
    speed_percent: Annotated[int, Meta(ge=1, le=100)] = 5
    payload_kg: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    servo: bool = False
    # Magician.
    acceleration_mm_s2: Annotated[float, Meta(ge=50, le=2000)] = 500.0
