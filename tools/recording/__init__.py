"""Recording a daemon, and replaying, exporting and scoring recordings."""
