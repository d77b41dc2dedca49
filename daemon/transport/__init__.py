"""ZeroMQ sockets, endpoints and keys, for both the daemon and its clients."""
