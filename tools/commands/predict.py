"""`thigmo predict`: run the networks on a directory of images."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.markers import MarkerNetworksPath
from thigmo.tools.commands.options import BundlePath, Flag, ForceFlag, JsonFlag, SaliencyFlag
from thigmo.tools.commands.output import print_result
from thigmo.tools.reporting.progress import open_progress_bars

_MAX_LISTED_REJECTION_COUNT = 5


def predict_poses(
    images: Path,
    /,
    *,
    out: Path,
    bundle: BundlePath = None,
    input_kind: Annotated[Literal["camera", "depth"], Parameter(name="--input")] = "camera",
    saliency: SaliencyFlag = True,
    reference: Path | None = None,
    networks: MarkerNetworksPath = None,
    tilted_edges: Flag = False,
    maps: Path | None = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Estimate the edge pose in each image of a directory, as the daemon would, and write the poses as CSV.

    Parameters
    ----------
    images
        A directory of images.
    out
        The CSV file to write.
    input_kind
        camera for raw or binarised frames, depth for Tactile Gym depth images.
    reference
        A no-contact frame, or auto to choose one among the images. This selects the marker networks, which read any
        marker dome at any frame size, in place of the bundle.
    tilted_edges
        With --reference, allow for edges whose top is not level.
    maps
        A directory to write each image's depth map and saliency map to.
    """
    from thigmo.tools.batch_inference import predict_directory

    is_depth = input_kind == "depth"
    if reference is None and (networks or tilted_edges):
        raise ThigmoError("--networks and --tilted-edges apply to the marker networks; pass --reference too")
    if reference is not None and (bundle or is_depth or not saliency):
        raise ThigmoError(
            "--reference selects the marker networks, so --bundle, --input depth and --no-saliency do not apply"
        )
    with open_progress_bars() as progress:
        if reference is None:
            image_count, rejections = predict_directory(images, out, bundle, is_depth, saliency, maps, force, progress)
        else:
            from thigmo.tools.markers.prediction import predict_with_markers

            image_count, rejections, reference = predict_with_markers(
                images,
                out,
                reference,
                networks=networks,
                tilted_edges=tilted_edges,
                maps=maps,
                force=force,
                progress=progress,
            )
    if rejections:
        print(f"thigmo: {len(rejections)} of {image_count} images were rejected, and have no edge:", file=sys.stderr)
    for name, cause in list(rejections.items())[:_MAX_LISTED_REJECTION_COUNT]:
        print(f"  {name}: {cause}", file=sys.stderr)
    result: dict[str, Any] = {"images": image_count, "out": str(out)}
    if reference is not None:
        result["reference"] = str(reference)
    if json:
        result["rejected"] = rejections
    print_result(result, json)
