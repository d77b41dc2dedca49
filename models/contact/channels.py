"""The six channels of a contact: its position and its force."""

from typing import Literal, get_args

Channel = Literal["p_x", "p_y", "p_z", "f_x", "f_y", "f_z"]
CHANNELS: tuple[Channel, ...] = get_args(Channel)
UNITS: dict[str, str] = {channel: "mm" if channel.startswith("p") else "N" for channel in CHANNELS}
# Each channel's key in telemetry, which ends in its unit.
FIELDS = {channel: f"{channel}_{unit.lower()}" for channel, unit in UNITS.items()}
