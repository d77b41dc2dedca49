"""Device drivers, and the non-blocking wrappers through which the control loop uses them."""
