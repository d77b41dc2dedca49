"""`thigmo data`, and the options that override a data set's inferred pose convention."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import BundlePath, JsonFlag, Seed
from thigmo.tools.commands.output import print_result
from thigmo.tools.reporting.progress import open_progress_bars

data = App(name="data", help="Inspect a data set.")


@Parameter(name="*", group="Overrides (the table's value is the sign times thigmo's, plus the offset)")
@dataclass(frozen=True)
class Overrides:
    across_axis: Annotated[Literal["x", "y"] | None, Parameter(help="The table's axis that crosses the edge.")] = None
    y_sign: Annotated[int | None, Parameter(help="1 if that axis points onto the object, or else -1.")] = None
    y_offset_mm: Annotated[float | None, Parameter(help="Its value when the sensor is centred on the edge.")] = None
    rz_sign: Annotated[
        int | None, Parameter(help="1 if increasing Rz rotates the contact from below to the right, or else -1.")
    ] = None
    rz_offset_deg: Annotated[
        float | None, Parameter(help="The value of Rz when the contact is below the edge in the image.")
    ] = None
    z_sign: Annotated[int | None, Parameter(help="1 if z increases with the indentation, or else -1.")] = None
    z_offset_mm: Annotated[
        float | None, Parameter(help="The value of z at first contact. With it, no touch-off is needed.")
    ] = None
    column: Annotated[
        list[str] | None,
        Parameter(
            negative=(),
            group="Parameters",
            help="ROLE=HEADING, repeatable: the table's column for sensor_image, pose_x, pose_y, pose_z, pose_rz, "
            "shear_x, shear_y or shear_rz; or one to ignore.",
        ),
    ] = None

    def to_dict(self) -> dict[str, Any]:
        """Return the `Convention` fields that the user set. Raises `ThigmoError` for an invalid value."""
        from thigmo.models.datasets.pose_convention import Convention
        from thigmo.models.io.schema_validation import validate

        values = {name: value for name, value in vars(self).items() if value is not None and name != "column"}
        validate(values, Convention)
        return values


NO_OVERRIDES = Overrides()


@data.command(name="check")
def run_check(
    directory: Path,
    /,
    *,
    bundle: BundlePath = None,
    seed: Seed = 0,
    json: JsonFlag = False,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """List missing, corrupt and blank images, and infer the axes, the signs and the camera's rotation.

    Parameters
    ----------
    directory
        The data set's top directory, or one of its training splits.
    bundle
        The bundle whose preprocessing applies if the data set records none. By default, the shipped bundle.
    """
    from thigmo.models.bundle import read_bundle
    from thigmo.training.analysis.dataset_check import check_dataset

    base = read_bundle(bundle).manifest.preprocessing
    with open_progress_bars() as progress:
        result = check_dataset(directory, base, overrides.to_dict(), seed, progress, overrides.column or ())
    print_result(result, json)
    if result["problems"]:
        raise ThigmoError(result["problems"][0])
