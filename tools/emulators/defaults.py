"""The emulated rig's choices and defaults. It has no heavy imports, so the CLI can load it at start-up."""

from typing import Literal

ArmName = Literal["mg400", "magician"]
ClutterName = Literal["bolts", "everyday", "none"]

# A lap without saliency fails on this seed's scene, which is not true of every seed.
DEMO_SEED = 5


def get_default_clutter(*controllers: str) -> ClutterName:
    """Return the clutter for laps with `controllers`. PCA alone gets none: it has no saliency to reject distractors."""
    return "none" if set(controllers) == {"pca"} else "bolts"
