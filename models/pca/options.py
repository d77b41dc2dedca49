"""The settings that the paper leaves open. Their names are CLI flags, `TouchPCA` parameters and stored keys."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from thigmo.models.io.schema_validation import validate

Centring = Literal["mean", "first", "none"]
Classifier = Literal["nearest", "histogram", "kernel"]
Gap = Annotated[float, Meta(ge=0.001, le=1)]


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """The settings of a fit.

    Parameters
    ----------
    centring
        Subtract from each tap its mean over time (as the paper does), its first sample, or nothing. auto uses the
        mean unless another choice reduces the error on the training taps by 30%.
    lengths
        cut drops taps of abnormal length and truncates the others, as the paper does. resample interpolates all to
        one length. auto cuts, unless that would drop over 5% of the taps.
    classifier
        nearest and histogram are the paper's. kernel interpolates between training taps. auto is nearest on a grid of
        taps, and otherwise the better of nearest and kernel.
    period
        The period of the identities, such as 360, or 0 for none. By default, it is inferred from the taps.
    temporal_gap
        The eigenvalue gap, as a fraction of the variance, that retains a component over time.
    spatial_gap
        The eigenvalue gap, as a fraction of the variance, that retains a component across dimensions.
    keep
        Retain the components up to the last sufficient gap, one for each such gap, or up to the first insufficient one.
    max_components
        The maximum number of components retained across dimensions.
    bins
        The number of bins in each histogram. By default, it is chosen on held-out training taps.
    pools
        The number of groups of adjacent locations that have separate histograms.
    sections
        The number of windows along the first component in which the sensitivity searches for neighbours.
    overlap
        The fraction of each section that overlaps the next.
    cone_deg
        The half-angle of the cone, about the nearest neighbour's direction, in which further neighbours must lie.
    neighbours
        The maximum number of neighbours whose median distance is used.
    fewest_neighbours
        The minimum number of neighbours in the cone for a section to give a distance.
    keep_nearest
        Include the nearest neighbour in the median, which the paper's listing does not.
    label_gap
        Divide the distance by the identity difference to the median neighbour, to the nearest, or between classes.
    filter_share
        The width of the moving median along location, as a fraction of the locations, or 0 for no filter.
    fixation
        paper uses the sensitivity alone. auto first excludes the half of the locations with the greatest
        leave-one-out error, because the sensitivity does not reflect noise that grows with the signal.
    """

    centring: Literal["auto", Centring] = "auto"
    lengths: Literal["auto", "cut", "resample"] = "auto"
    classifier: Literal["auto", Classifier] = "auto"
    period: Annotated[float, Meta(ge=0, le=1e12)] | None = None
    temporal_gap: Gap = 0.05
    spatial_gap: Gap = 0.005
    keep: Literal["last", "count", "first"] = "last"
    max_components: Annotated[int, Meta(ge=1, le=1000)] | None = None
    bins: Annotated[int, Meta(ge=2, le=512)] | None = None
    pools: Annotated[int, Meta(ge=1, le=200)] | None = None
    sections: Annotated[int, Meta(ge=1, le=1000)] = 10
    overlap: Annotated[float, Meta(ge=0, le=0.9)] = 0.5
    cone_deg: Annotated[float, Meta(gt=0, le=90)] = 10.0
    neighbours: Annotated[int, Meta(ge=1, le=100)] = 5
    fewest_neighbours: Annotated[int, Meta(ge=1, le=100)] = 1
    keep_nearest: bool = True
    label_gap: Literal["median", "nearest", "step"] = "median"
    filter_share: Annotated[float, Meta(ge=0, le=1)] = 0.05
    fixation: Literal["auto", "paper"] = "auto"

    def validate(self, **changes: object) -> Options:
        """Return a copy with `changes` applied. Raise `ThigmoError` if a value is not allowed."""
        values: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(Options)} | changes
        # A scikit-learn parameter search passes NumPy scalars.
        values = {key: value.item() if hasattr(value, "item") else value for key, value in values.items()}
        return validate(values, Options)


PAPER = Options(centring="mean", lengths="cut", classifier="nearest", fixation="paper")
