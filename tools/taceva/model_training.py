"""Splits the samples by contact point, trains TacEva's two networks, and adds their predictions to the table."""

import shutil
import statistics
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from rich.progress import Progress

from thigmo.models.contact.channels import CHANNELS
from thigmo.models.contact.regressor import FlowAugmenter, Regressor, RegressorMetadata, attach_metadata, resize_frame
from thigmo.models.images import read_ahead, read_image
from thigmo.models.io.files import compute_checksum
from thigmo.models.io.outputs import Outputs, write_atomic
from thigmo.models.runner import OnnxSession
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.run_storage import FrameCrop
from thigmo.tools.taceva.sample_table import Mask, SampleTable

if TYPE_CHECKING:
    from thigmo.training.taceva.pipeline import TacevaTrainingOptions

REGRESSOR_FILE_NAME = "regressor.onnx"
PREDICTIONS_FILE_NAME = "predictions.csv"
_SPLIT_FRACTIONS = {"train": 0.7, "validation": 0.2, "test": 0.1}
_MIN_POINT_COUNT = 5
_TIMING_REPEAT_COUNT = 15


class ImageSet(NamedTuple):
    # Each row's image, or None if it has none.
    paths: list[Path | None]
    # How a run's images were cut from the camera's frames. None means that the images are whole frames.
    frame_crop: FrameCrop | None = None

    @property
    def has_image(self) -> Mask:
        return np.array([path is not None for path in self.paths])


def split_by_point(groups: np.ndarray, seed: int, fractions: Mapping[str, float] = _SPLIT_FRACTIONS) -> np.ndarray:
    """Return the name of each row's split, chosen at random in the proportions `fractions`.

    Rows with the same value in `groups` get the same split, and no split is empty.
    """
    labels, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(labels)
    sizes = np.round(group_count * np.array([*fractions.values()]) / sum(fractions.values()))
    sizes = np.maximum(sizes, 1).astype(int)
    # The first split absorbs the rounding.
    sizes[0] = group_count - sizes[1:].sum()
    group_splits = np.random.default_rng(seed).permutation(np.array([*fractions], object).repeat(sizes))
    return np.asarray(group_splits[group_indices])


class ModelTrainer:
    """Trains a regressor of position and force on the calibration rows, and a classifier on the grating rows."""

    def __init__(
        self,
        samples: SampleTable,
        images: ImageSet,
        options: TacevaTrainingOptions,
        seed: int,
        device: str,
        output_directory: Path,
        progress: Progress,
    ) -> None:
        from thigmo.training.engine.context import TrainingContext

        self._samples = samples
        self._images = images
        self._options = options
        self._output_directory = output_directory
        self._checkpoint_directory = output_directory / ".taceva-checkpoints"
        self._context = TrainingContext(seed, device, progress, self._checkpoint_directory)
        # Training fills in these two columns, so they are copies.
        self._columns = samples.columns | {
            "split": samples["split"].astype(object),
            "intensity": samples["intensity"].astype(float),
        }
        # The width and height of the first image that was read, which all must have.
        self._image_size_px: tuple[int, int] | None = None
        self._metadata: dict[str, Any] = {"architecture": options.architecture}
        if options.architecture != "compact":
            self._metadata["weights"] = options.weights
        self._metadata |= {"epochs": options.epochs, "seed": seed}

    def run(self, outputs: Outputs) -> tuple[SampleTable, dict[str, Any]]:
        """Train, write the regressor and the predictions, and return the samples with the training's metadata.

        Checkpoints are kept until both files are written, so the same command resumes after a kill.
        """
        tests, has_image = self._samples.tests, self._images.has_image
        calibration_rows = tests["calibration"] & has_image
        grating_rows = tests["grating"] & has_image & self._samples.has("spacing_mm")
        if calibration_rows.any():
            self._train_regressor(calibration_rows, prediction_rows=has_image & ~tests["grating"])
        if grating_rows.any():
            self._train_classifier(grating_rows)
        samples = replace(self._samples, columns=self._columns)
        if calibration_rows.any():
            regressor = (self._checkpoint_directory / REGRESSOR_FILE_NAME).read_bytes()
            outputs.write(self._output_directory / REGRESSOR_FILE_NAME, regressor)
        outputs.write(self._output_directory / PREDICTIONS_FILE_NAME, samples.to_csv().encode(errors="replace"))
        shutil.rmtree(self._checkpoint_directory, ignore_errors=True)
        return samples, self._metadata

    def _train_regressor(self, rows: Mask, prediction_rows: Mask) -> None:
        """Train on the channels that vary over `rows`, and predict them for `prediction_rows`."""
        from thigmo.training.taceva.pipeline import train_regressor

        samples, options = self._samples, self._options
        channels = [name for name in CHANNELS if len(np.unique(samples[name][rows & samples.has(name)])) > 1]
        if not channels:
            raise ThigmoError(f"the images have none of the labels {', '.join(CHANNELS)}, or none that varies")
        rows = rows & samples.has(*channels)
        training_rows = self._assign_splits(rows)
        validation_rows = rows & (self._columns["split"] == "validation")
        size_px = options.get_image_px(False)
        training_images = np.array([*self._read_images(training_rows, size_px)], np.uint8)
        validation_images = np.array([*self._read_images(validation_rows, size_px)], np.uint8)
        flow_reference = FlowAugmenter.select_reference(training_images) if options.architecture == "compact" else None
        preprocess = FlowAugmenter(flow_reference) if flow_reference else np.asarray
        training_images = np.array([*map(preprocess, training_images)], np.uint8)
        validation_images = np.array([*map(preprocess, validation_images)], np.uint8)
        labels = np.column_stack([samples[name] for name in channels])
        network = train_regressor(
            self._context,
            options,
            (training_images, labels[training_rows]),
            (validation_images, labels[validation_rows]),
        )

        assert self._image_size_px
        frame_px, crop_px = self._images.frame_crop or FrameCrop(self._image_size_px, (0, 0, *self._image_size_px))
        metadata = RegressorMetadata(1, options.architecture, channels, frame_px, crop_px, flow_reference)
        regressor_path = self._checkpoint_directory / REGRESSOR_FILE_NAME
        write_atomic(regressor_path, attach_metadata(network, metadata))
        self._metadata["regressor_sha256"] = compute_checksum(regressor_path)
        # Channels after the first three hold optical flow.
        frame = np.asarray(cv2.resize(training_images[0, :, :, :3], frame_px), np.uint8)
        self._metadata["ms_per_frame"] = _measure_inference_ms(regressor_path, frame)
        predictions = self._predict(network, prediction_rows, preprocess)
        for name, values in zip(channels, predictions.T, strict=True):
            self._set_column(f"{name}_pred", prediction_rows, values)

    def _train_classifier(self, rows: Mask) -> None:
        """Train one classifier of spacing for all patterns. Each grating is divided among all the splits."""
        from thigmo.training.taceva.pipeline import train_classifier

        samples = self._samples
        grating_indices = np.full(len(rows), -1)
        grating_indices[rows] = samples.group_rows(rows, "pattern", "spacing_mm")
        training_rows = np.full(len(rows), False)
        for index in range(grating_indices.max() + 1):
            training_rows |= self._assign_splits(grating_indices == index)
        spacings_mm = np.unique(samples["spacing_mm"][rows])
        images = np.array([*self._read_images(training_rows, self._options.get_image_px(True))])
        classes = np.searchsorted(spacings_mm, samples["spacing_mm"][training_rows])
        network = train_classifier(self._context, self._options, images, classes, len(spacings_mm))
        self._set_column("spacing_mm_pred", rows, spacings_mm[self._predict(network, rows).argmax(axis=1)])

    def _assign_splits(self, rows: Mask) -> Mask:
        """Give a split to each of `rows` that has none, and return the training rows among them."""
        splits = self._columns["split"]
        unassigned = rows & (splits == "")
        if unassigned.any():
            groups = self._group_by_contact_point(unassigned)
            if (point_count := groups.max() + 1) < _MIN_POINT_COUNT:
                raise ThigmoError(
                    f"at least {_MIN_POINT_COUNT} contact points are needed to split the calibration rows or "
                    f"a grating's rows, and there are {point_count}"
                )
            # A held-out split that the table already has gets no more rows.
            fractions = {
                name: fraction
                for name, fraction in _SPLIT_FRACTIONS.items()
                if name == "train" or name not in splits[rows]
            }
            splits[unassigned] = split_by_point(groups, self._context.seed, fractions)
        training_rows = rows & (splits == "train")
        if not training_rows.any():
            raise ThigmoError("no row's split is train, so there is nothing to train on")
        return np.asarray(training_rows)

    def _group_by_contact_point(self, rows: Mask) -> np.ndarray:
        """Group `rows` by `point`, or else by x and y. If x and y are constant, each row is its own group."""
        if self._samples.is_labelled(rows, "point"):
            return self._samples.group_rows(rows, "point")
        groups = self._samples.group_rows(rows, "p_x", "p_y")
        return groups if groups.any() else np.arange(len(groups))

    def _predict(self, network: bytes, rows: Mask, preprocess: Callable[[Image], Image] = np.asarray) -> np.ndarray:
        """Return the outputs of the ONNX `network` for `rows`, and fill in each row's missing `intensity`."""
        session = OnnxSession(network)
        intensities = self._columns["intensity"]
        images = self._read_images(rows, session.input_shape[1], "predicting")
        outputs = []
        for index, image in zip(np.flatnonzero(rows), images, strict=True):
            outputs.append(session(preprocess(image)).astype(float).reshape(-1))
            if np.isnan(intensities[index]):
                intensities[index] = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).mean()
        return np.array(outputs)

    def _read_images(self, rows: Mask, size_px: int, description: str = "reading images") -> Iterator[Image]:
        """Yield the image of each of `rows`, resized to `size_px` square. `description` labels the progress bar."""
        paths = [path for path, is_selected in zip(self._images.paths, rows, strict=True) if path and is_selected]
        tracked_paths = self._context.progress.track(paths, description=description)
        for path, image in zip(tracked_paths, read_ahead(read_image, paths), strict=True):
            height_px, width_px = image.shape[:2]
            self._image_size_px = self._image_size_px or (width_px, height_px)
            if (width_px, height_px) != self._image_size_px:
                expected = "x".join(map(str, self._image_size_px))
                raise ThigmoError(f"{path} is {width_px}x{height_px}, and earlier images are {expected}")
            yield resize_frame(image, size_px)

    def _set_column(self, name: str, rows: Mask, values: np.ndarray) -> None:
        self._columns[name] = np.full(len(rows), np.nan)
        self._columns[name][rows] = values


def _measure_inference_ms(regressor_path: Path, frame: Image) -> float:
    """Return the median time that the regressor at `regressor_path` takes on `frame`."""
    regressor = Regressor(regressor_path)
    return 1e3 * statistics.median(timeit.repeat(lambda: regressor(frame), number=1, repeat=_TIMING_REPEAT_COUNT))
