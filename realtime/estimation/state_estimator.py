"""The estimate step of a tick, which runs every estimator in every state."""

from typing import NamedTuple

from thigmo.realtime.config.following import Following
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate, EdgeEstimator
from thigmo.realtime.sensing.backend import PerceptionBackend
from thigmo.realtime.sensing.pipeline import Observation
from thigmo.realtime.types import Pose


class StateEstimate(NamedTuple):
    """The features of the object near the setpoint, in the robot's frame. An undetected feature is None."""

    edge: EdgeEstimate | None = None


class StateEstimator:
    """Fuses the observations of successive frames into a `StateEstimate`."""

    def __init__(self, mounting: Mounting) -> None:
        self.edge_estimator = EdgeEstimator(mounting)

    def apply_settings(self, following: Following, backend: PerceptionBackend) -> None:
        """Apply the direction in `following` and the contact model of `backend`, which hold for a whole task."""
        self.edge_estimator.set_direction(following.direction_sign)
        self.edge_estimator.set_contact_model(backend.tip, backend.edge_correction)

    def reset(self) -> None:
        """Discard all earlier observations."""
        self.edge_estimator.reset()

    def update(self, observation: Observation) -> None:
        """Fuse one frame's `observation`, if it has a touch and a pose."""
        if observation.touch and observation.pose:
            self.edge_estimator.update(
                observation.touch, observation.saliency, observation.captured_s, observation.pose
            )

    def estimate_at(self, pose: Pose) -> StateEstimate:
        """Return the features nearest to `pose`. Call it once in each tick, with the pose that is being controlled."""
        return StateEstimate(self.edge_estimator.find_nearest_edge(pose))
