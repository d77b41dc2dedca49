"""Models of touch: bundles of networks, depth images and the simulator."""

import os

# Unless this is set before it is imported, onnxruntime keeps an identifier for the machine and reports to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
