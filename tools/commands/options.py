"""Types of the options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from thigmo.tools.emulators.defaults import ClutterName

SHAPE_HELP = "square, foil, flower, volute, disc, random, or a CSV file with the columns x_mm and y_mm."

# A boolean option without a --no- form.
Flag = Annotated[bool, Parameter(negative=())]
JsonFlag = Annotated[bool, Parameter(name="--json", negative=(), help="Print the result as one JSON object.")]
ForceFlag = Annotated[bool, Parameter(negative=(), help="Replace existing output files. An input is never replaced.")]
BundlePath = Annotated[Path | None, Parameter(help="A model bundle's directory. The default is the shipped bundle.")]
PcaPath = Annotated[
    Path | None, Parameter(help="A PCA model file. On the simulated rig, the default is the shipped model.")
]
ExportDirectory = Annotated[
    Path | None,
    Parameter(help="A directory to write each figure to as SVG and PDF, with its data as CSV and its settings."),
]
SaliencyFlag = Annotated[bool, Parameter(help="Filter out distractors with the saliency network, TacSalNet.")]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32), help="The seed of every random choice.")]
SensorName = Annotated[Literal["tactip-331", "tactip-127"], Parameter(help="The simulated sensor.")]
SpeedOption = Annotated[
    float | None,
    Parameter(help="The maximum speed along the edge, in mm/s. The default is 22 for pid, 15 for rl and 10 for pca."),
]
ControllerOption = Annotated[
    Literal["pid", "rl", "pca"],
    Parameter(
        help="pid is PID control on the networks' edge pose, rl is the learned policy on the saliency map, "
        "and pca is PID control on the PCA back end."
    ),
]
DirectionOption = Annotated[
    Literal["anticlockwise", "clockwise"], Parameter(help="The direction of travel around the object, seen from above.")
]
ClutterOption = Annotated[
    ClutterName | None,
    Parameter(
        help="The distractors beside the edge. everyday means combs, clips, toys and spoons. "
        "The default is bolts, or none for the pca controller."
    ),
]
