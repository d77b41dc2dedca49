"""The measured contour: collected from the loop's ticks, and written as CSV and SVG."""

import itertools
import threading
import time
from pathlib import Path

import structlog

from thigmo.daemon.protocol.codec import Message, to_message
from thigmo.daemon.protocol.messages import Tick
from thigmo.daemon.protocol.replies import ContourResult
from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.state_machine import State
from thigmo.realtime.types import Outcome

_MARGIN_MM = 5.0
# A contour with any other outcome was aborted, or is still being measured.
_PLANNED_OUTCOMES = (Outcome.LAP, Outcome.DISTANCE_LIMIT, Outcome.TIME_LIMIT)

log = structlog.get_logger()


def render_contour_files(contour: Message, stem: Path) -> dict[Path, str]:
    """Return the text of `stem`.csv and `stem`.svg by path, for the result of the `contour` command.

    The drawing is full size, with y up. An aborted lap's outcome is in its title, and in the CSV column `aborted`.
    """
    outcome = contour["ending"] or "unfinished"
    return {
        stem.with_name(f"{stem.name}.csv"): _render_csv(contour["points_mm"], outcome),
        stem.with_name(f"{stem.name}.svg"): _render_svg(contour["points_mm"], outcome),
    }


def _render_csv(points_mm: list[list[float]], outcome: str) -> str:
    extra_heading, extra_cell = ("", "") if outcome in _PLANNED_OUTCOMES else (",aborted", f",{outcome}")
    rows = (f"{x:.3f},{y:.3f},{z:.3f}{extra_cell}\n" for x, y, z in points_mm)
    return "".join([f"x_mm,y_mm,z_mm{extra_heading}\n", *rows])


def _render_svg(points_mm: list[list[float]], outcome: str) -> str:
    # SVG's y axis points down.
    xs = [x for x, _, _ in points_mm]
    ys = [-y for _, y, _ in points_mm]
    left = min(xs, default=0) - _MARGIN_MM
    top = min(ys, default=0) - _MARGIN_MM
    width = max(xs, default=0) + _MARGIN_MM - left
    height = max(ys, default=0) + _MARGIN_MM - top
    title = "" if outcome in _PLANNED_OUTCOMES else f"<title>Aborted lap: {outcome}</title>\n"
    element = "polygon" if outcome == Outcome.LAP else "polyline"
    coordinates = " ".join(f"{x:.3f},{y:.3f}" for x, y in zip(xs, ys, strict=True))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.3f}mm" height="{height:.3f}mm" '
        f'viewBox="{left:.3f} {top:.3f} {width:.3f} {height:.3f}">\n{title}'
        f'<{element} fill="none" stroke="black" stroke-width="0.3" '
        f'stroke-linejoin="round" points="{coordinates}"/>\n</svg>\n'
    )


class ContourRecorder:
    """Keeps the latest contour in memory, and saves each one in `directory` however its lap ends."""

    def __init__(self, directory: Path) -> None:
        # The CSV file of the latest contour, once it is written.
        self.saved_path: str | None = None
        self._directory = directory
        self._points_mm: list[list[float]] = []
        self._outcome: str | None = None
        self._is_recording = False
        self._last_point_count = 0
        self._motion_id = 0

    def on_tick(self, tick: Tick) -> None:
        """Add the latest point of `tick`, or finish the contour. A new `follow` discards the previous contour."""
        if tick.motion_command == "follow" and tick.motion_id != self._motion_id:
            self._discard_contour()
        self._motion_id = tick.motion_id
        point = tick.contour
        if tick.lap_outcome:
            # The edge has been measured, whatever happens during the final lift.
            self.finish(tick.lap_outcome)
        elif fault := tick.fault or tick.pending_fault:
            self.finish(fault.code)
        elif tick.motion_command == "retract":
            self.finish(Outcome.RETRACTED)
        elif tick.state == State.IDLE.label or point is None:
            self.finish()
        elif tick.state == State.FOLLOWING.label:
            if not self._is_recording and self._outcome:
                self._discard_contour()  # A plug-in's task can start a lap too.
            if not self._is_recording or point.point_count != self._last_point_count:
                self._is_recording = True
                self._points_mm.append([point.x_mm, point.y_mm, point.z_mm])
                self._last_point_count = point.point_count

    def finish(self, outcome: str = Outcome.STOPPED) -> None:
        """End the contour that is being recorded, if any, with `outcome`, and start to save it."""
        if self._is_recording:
            self._is_recording = False
            self._outcome = outcome
            # The supervisor must keep its heartbeat, so it does not wait on the disk.
            threading.Thread(target=self._save_contour, args=(self.get_contour(),)).start()

    def get_contour(self) -> ContourResult:
        """Return the latest contour, or raise `CommandRejectedError` (`not_ready`) if it has no points."""
        if not self._points_mm:
            raise CommandRejectedError("not_ready", "no edge has been followed yet, or the latest follow found none")
        return ContourResult(self._points_mm, self._outcome)

    def _discard_contour(self) -> None:
        self.finish()
        self._points_mm = []
        self._outcome = None
        self.saved_path = None

    def _save_contour(self, contour: ContourResult) -> None:
        timestamp = time.strftime("%Y-%m-%dT%H%M%S")
        try:
            self._directory.mkdir(mode=0o750, parents=True, exist_ok=True)
            stems = (self._directory / (f"{timestamp}-{index}" if index else timestamp) for index in itertools.count())
            stem = next(stem for stem in stems if not stem.with_suffix(".csv").exists())
            outputs = Outputs("daemon")
            for path, text in render_contour_files(to_message(contour), stem).items():
                outputs.write(path, text)
        except OSError as error:
            log.error("could not save the contour; `thigmo ctl contour` still has it", cause=str(error))
            return
        csv_path = str(stem.with_suffix(".csv"))
        # A new lap may have started while this thread was writing.
        if contour.points_mm is self._points_mm:
            self.saved_path = csv_path
        log.info("contour saved", file=csv_path)
