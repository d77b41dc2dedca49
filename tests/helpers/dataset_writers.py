"""Simulated contacts, and writers that store them in each of the three collectors' layouts."""

import json
from typing import NamedTuple

import cv2
import numpy as np

from thigmo.models.images import write_image
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.geometry.rotation import make_rotation_matrix

# The shipped bundle was not trained on this sensor.
UNSEEN_SENSOR = SENSORS["tactip-127"]
CROP = list(UNSEEN_SENSOR.preprocessing.crop_px)
TEST_ROWS = 30


class SimulatedTaps(NamedTuple):
    """`crops` are grey and `images` binary, at 256 px. A row of `pose` is an `EdgePose`; `slide` is in mm."""

    crops: np.ndarray
    images: np.ndarray
    pins_px: np.ndarray
    pose: np.ndarray
    slide: np.ndarray

    @property
    def splits(self):
        """The training rows and the test rows."""
        return range(TEST_ROWS, len(self.pose)), range(TEST_ROWS)


def simulate_taps(count):
    """Return `count` contacts of `UNSEEN_SENSOR` with a straight edge."""
    rng = np.random.default_rng(0)
    skin = Skin(UNSEEN_SENSOR.layout, UNSEEN_SENSOR.mechanics)
    camera = PinCamera(UNSEEN_SENSOR, rng)
    pose = rng.uniform((-6, -180, 2), (6, 180, 3.6), (count, 3))
    slide = rng.uniform(-0.5, 0.5, (count, 2))
    drags = (Drag(*step @ make_rotation_matrix(-rz_deg)) for step, rz_deg in zip(slide, pose[:, 1], strict=True))
    pins_px = np.array(
        [skin.simulate_contact([make_straight_edge(*row)], drag)[0] for row, drag in zip(pose, drags, strict=True)]
    )
    left, top, right, bottom = CROP
    crops = np.array(
        [cv2.cvtColor(camera.render(pins), cv2.COLOR_BGR2GRAY)[top:bottom, left:right] for pins in pins_px]
    )
    images = [cv2.adaptiveThreshold(crop, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 61, -5) for crop in crops]
    return SimulatedTaps(crops, np.array(images), pins_px, pose, slide)


def _write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


def write_gym(directory, taps, paired=True):
    """Write the `tactile-gym` layout, with depth images if `paired`. z points down from 2.2 mm above the object."""
    for split, rows in zip(("csv_train", "csv_val"), taps.splits, strict=True):
        for row in rows:
            small = cv2.resize(taps.images[row], (128, 128), interpolation=cv2.INTER_AREA)
            write_image(directory / "real" / split / f"images/image_{row}.png", np.uint8(255) * (small > 127))
            if paired:
                depth = render_depth_image([make_straight_edge(*taps.pose[row])])
                write_image(directory / "sim/128x128" / split / f"images/image_{row}.png", depth)
        table = [(f"image_{row}.png", *taps.pose[row] + (0, 0, 2.2), *taps.slide[row]) for row in rows]
        _write_table(
            directory / "real" / split / "targets.csv", "sensor_image,pose_2,pose_6,pose_3,move_1,move_2", table
        )
    return directory


def write_pbts(directory, taps):
    """Write the `pbts` layout. z points up, Rz is reversed, and the camera is rotated by 12 degrees."""
    for split, rows in zip(("train", "test"), taps.splits, strict=True):
        for row in rows:
            write_image(directory / f"frames_bw/frame_{row}_0.png", taps.images[row])
        table = [
            (f"frame_{row}_0.png", *np.add(taps.pose[row] * (1, -1, -1), (0, 12, 3)), *taps.slide[row]) for row in rows
        ]
        _write_table(directory / split / "targets.csv", "image_name,pose_2,pose_6,pose_3,move_1,move_2", table)
    metadata = {
        "image_dir": "C:\\data\\frames_bw",
        "crop": CROP,
        "threshold": [61, -5],
        "tap_move": [0, 0, -5, 0, 0, 0],
    }
    (directory / "meta.json").write_text(json.dumps(metadata))
    return directory


def write_servo_control(directory, taps):
    """Write the `servo-control` layout, with grey images and Windows paths. x points off the object."""
    for split, rows in zip(("train_data", "val_data"), taps.splits, strict=True):
        for row in rows:
            write_image(directory / f"data/sensor_images/image_{row + 1}.png", taps.crops[row])
        table = [
            (f"..\\..\\data\\sensor_images\\image_{row + 1}.png", 0, *taps.pose[row] * (-1, 1, 1), *taps.slide[row])
            for row in rows
        ]
        _write_table(
            directory / split / "targets.csv", "sensor_image,pose_y,pose_x,pose_Rz,pose_z,shear_y,shear_x", table
        )
        (directory / split / "sensor_image_params.json").write_text(json.dumps({"bbox": CROP, "gray": True}))
        (directory / split / "processed_image_params.json").write_text(json.dumps({"thresh": [61, -5]}))
    return directory
