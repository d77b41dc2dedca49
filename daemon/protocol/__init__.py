"""The wire protocol: commands, replies, status and telemetry messages."""
