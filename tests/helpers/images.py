"""Simulated images with known poses, and the errors of predictions on them."""

import csv

import numpy as np

from thigmo.models.images import write_image
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.contact_sampler import ContactRenderer
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.sensing.preprocessing import Preprocessor

SENSOR = SENSORS["tactip-331"]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def compute_mean_pose_errors(rows, true_poses):
    """Return the mean absolute errors in y and Rz of prediction `rows`, given the true pose for each image name."""
    errors = []
    for row in rows:
        y_mm, rz_deg, _ = true_poses[row["image"]]
        errors.append((float(row["y_mm"]) - y_mm, wrap_deg(float(row["rz_deg"]) - rz_deg)))
    return np.abs(errors).mean(axis=0)


def render_edge(sensor_name="tactip-331", indentation_mm=3.0):
    """Return a camera frame of an edge below the apex at 30 degrees, or of no contact if `indentation_mm` is 0."""
    solids = [make_straight_edge(0, 30, indentation_mm)] if indentation_mm else []
    return ContactRenderer(SENSORS[sensor_name], 1, np.random.default_rng(0)).render(solids).copy()


def render_edges(directory, count, depth_directory=None, binarised=False):
    """Write `count` frames of random edges to `directory`, and return each name's true (y, Rz, indentation)."""
    rng = np.random.default_rng(0)
    skin, camera = Skin(SENSOR.layout, SENSOR.mechanics), PinCamera(SENSOR, np.random.default_rng(0))
    true_poses = {}
    for number in range(1, count + 1):
        name = f"image_{number}.png"
        true_poses[name] = pose = rng.uniform(-3, 3), rng.uniform(-180, 180), rng.uniform(2, 3.5)
        pins_px, *_ = skin.simulate_contact([make_straight_edge(*pose)], Drag())
        frame = camera.render(pins_px)
        write_image(directory / name, Preprocessor(SENSOR.preprocessing)(frame) if binarised else frame)
        if depth_directory:
            write_image(depth_directory / name, render_depth_image([make_straight_edge(*pose)]))
    return true_poses


def shift_rows(frame, first_row, shift_px, end_row=None):
    """Return `frame` torn as by lost bytes: rows `first_row` to `end_row` wrap round by `shift_px`."""
    torn = frame.copy()
    torn[first_row:end_row] = np.roll(frame[first_row:end_row], shift_px, axis=1)
    return torn
