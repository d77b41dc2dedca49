"""The daemon: its config, wire protocol, client, supervisor and real-time loop process."""
