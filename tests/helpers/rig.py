"""The emulated rig on a thread of the test's process."""

from msgspec.structs import replace

from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES
from thigmo.tools.emulators.rig_thread import RigThread
from thigmo.tools.emulators.uncalibrated_rig import format_config

SQUARE = lay_course(SHAPES["square"], 0)


class ThreadedRig(RigThread):
    def __init__(self, arm="mg400", course=SQUARE):
        super().__init__(EdgeFollowingRig(course, Conditions(), 0), arm)
        self.arm_config = self.hardware.arm
        self._course = course

    def get_requests(self):
        """Return the requests that the arm's emulator has received."""
        return self.call(list, self.emulator.requests)

    def write_config(self, path, calibrated=True, extra="", **workspace_ranges):
        """Write a daemon config to `path`, starting with the TOML `extra`, and if `calibrated`, a calibration too.

        The deadlines are long, so that a busy machine causes no fault. The lock-step tests cover the default ones.
        """
        if calibrated:
            calibration = self.hardware.build_calibration(self._course, Conditions())
            workspace = replace(calibration.workspace, r_deg=(-90, 90), **workspace_ranges)
            calibration_path = path.with_name("calibration.json")
            calibration_path.write_bytes(encode_readable_json(replace(calibration, workspace=workspace)))
        path.write_text(f"""{extra}\n{format_config(self.hardware)}
            [loop]
            rate_hz = 125
            [following]
            indentation_mm = 3
            [limits]
            max_indentation_mm = 7
            max_frame_age_s = 0.8
            max_feedback_age_s = 0.8
            max_heartbeat_age_s = 0.8
            max_overrun_s = 2
            max_stall_s = 2
            max_lead_mm = 30
        """)
        return path
