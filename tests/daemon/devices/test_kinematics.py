import pytest

from thigmo.daemon.devices.dobot.kinematics import MAGICIAN, MG400
from thigmo.realtime.types import Pose


def build_mg400_pose(j2_deg, j3_deg, j4_deg=0.0):
    return MG400.compute_pose((0.0, j2_deg, j3_deg, j4_deg))


def test_forward_kinematics_of_the_zero_position():
    assert build_mg400_pose(0, 0) == pytest.approx(Pose(109.5 + 175, 0, -53 + 175, 0))


def test_forward_kinematics_inverts_the_joint_solution():
    pose = Pose(250.0, -120.0, 35.0, 70.0)
    assert MG400.compute_pose(MG400.compute_joints_deg(pose)) == pytest.approx(pose)


@pytest.mark.parametrize(
    ("joints_deg", "expected_message"),
    [((10, 30, 175), "J4"), ((10, 30, -161), "J4"), ((-23, -5), "J2 = -23.00 is below -19")],
)
def test_pose_past_a_joint_limit_is_rejected(joints_deg, expected_message):
    assert expected_message in MG400.check_reach(build_mg400_pose(*joints_deg), build_mg400_pose(10, 30))


@pytest.mark.parametrize("joints_deg", [(10, 30, 159), (-23, 5), (-18, -5)])
def test_pose_just_within_the_joint_limits_is_accepted(joints_deg):
    assert MG400.check_reach(build_mg400_pose(*joints_deg), build_mg400_pose(10, 30)) is None


@pytest.mark.parametrize("pose", [Pose(100, 0, 0, 0), Pose(460, 0, 0, 0), Pose(-300, 0, 0, 0), Pose(300, 0, 0, 181)])
def test_pose_out_of_reach_is_rejected(pose):
    assert "cannot reach" in MG400.check_reach(pose)


@pytest.mark.parametrize(("j2_deg", "is_allowed"), [(-24, False), (-23, True), (-22, True)])
def test_arm_in_the_self_collision_zone_may_not_go_deeper(j2_deg, is_allowed):
    error_message = MG400.check_reach(build_mg400_pose(j2_deg, -5), build_mg400_pose(-23, -5))
    assert (error_message is None) == is_allowed


def test_tool_offsets_are_recovered_from_one_measurement():
    joints_deg = (20, 30, 40, 10)
    pose = MAGICIAN._replace(radial_offset_mm=80, vertical_offset_mm=-25).compute_pose(joints_deg)
    linkage = MAGICIAN.fit_offsets(pose, joints_deg)
    assert linkage.radial_offset_mm == pytest.approx(80)
    assert linkage.vertical_offset_mm == pytest.approx(-25)
