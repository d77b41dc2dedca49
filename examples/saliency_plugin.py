"""Run the saliency networks on one image, with no daemon, to get the pose of the edge without the distractors.

python examples/saliency_plugin.py IMAGE [BUNDLE]
"""

import sys
from pathlib import Path

from thigmo.models.bundle import read_bundle
from thigmo.models.images import read_frame
from thigmo.models.runner import load_perception
from thigmo.realtime.perception import perceive

networks = load_perception(read_bundle(Path(sys.argv[2]) if sys.argv[2:] else None))
frame = read_frame(Path(sys.argv[1]), networks.view)

# Do this for each frame. The arrays are overwritten by the next call, so copy any that you keep.
touch, _, depth_mm, saliency = perceive(networks, frame, True)
print(f"{(depth_mm > 0.3).sum()} cells are indented, and {(saliency > 0.1).sum()} are salient")
print(f"y {touch.y_mm:.2f} mm, Rz {touch.rz_deg:.1f} degrees" if touch.has_edge else "no edge")
