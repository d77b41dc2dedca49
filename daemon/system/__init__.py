"""Linux services: child processes, real-time scheduling, shared memory, logging and systemd."""
