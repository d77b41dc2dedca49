"""How often PoseNet reports an edge, for contacts that are edges and for contacts that are not."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from thigmo.models.pose_metrics import NEAR_EDGE_MM, compute_pose_errors, summarize_errors
from thigmo.models.sim.geometry.distractors import OBJECTS
from thigmo.models.sim.geometry.edge_features import (
    NO_EDGE,
    compute_edge_pose,
    make_bent_edge,
    make_surface,
    transform_edge,
)
from thigmo.models.sim.geometry.solids import Solid
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.tools.evaluation.contact_sets import ContactSource

# The indentations at which an edge is followed. A shallower contact within 3 mm of an edge can be mostly flat surface.
_INDENTATION_RANGE_MM = (2.0, 4.0)

type _SceneSampler = Callable[[], list[Solid]]


def evaluate_confidence(source: ContactSource, networks: PerceptionNetworks, count: int) -> dict[str, dict[str, Any]]:
    """Return, by input kind and contact type, the fraction of `count` contacts that is classified as an edge.

    Contact types that are edges also have their pose errors.
    """
    rng = np.random.default_rng(source.seed)
    edge_samplers: dict[str, _SceneSampler] = {
        "straight_edge": lambda: _sample_edge(make_bent_edge(0, 0, 0), rng),
        "curved_edge": lambda: _sample_edge(make_bent_edge(int(rng.choice([-90, 90])), rng.uniform(15, 50), 0), rng),
        "corner": lambda: _sample_edge(make_bent_edge(90, 0, rng.uniform(-5, 5)), rng),
    }
    samplers: dict[str, _SceneSampler] = {
        **edge_samplers,
        "no_contact": list,
        "flat_surface": partial(_sample_surface, rng),
        **{f"{name}_alone": partial(_sample_distractor, name, rng) for name in OBJECTS},
    }
    render = source.make_renderer(rng)
    result: dict[str, dict[str, Any]] = {kind: {} for kind in source.inputs}
    for name, sample_scene in source.progress.track(samplers.items(), description="testing confidence"):
        scenes = [sample_scene() for _ in range(count)]
        if name in edge_samplers:
            contacts = [render(solids, [], compute_edge_pose(solids[0])) for solids in scenes]
        else:
            contacts = [render([], solids, NO_EDGE) for solids in scenes]
        for kind, from_depth in source.inputs.items():
            touches = [contact.perceive(networks, from_depth, use_saliency=True).touch for contact in contacts]
            edge_fraction = float(np.mean([touch.has_edge for touch in touches]))
            row = {"taken_for_an_edge": round(edge_fraction, 3)}
            if name in edge_samplers:
                row |= summarize_errors(compute_pose_errors(touches, [contact.pose for contact in contacts]))
            result[kind][name] = row
    return result


def _sample_edge(outline_mm: Float64Array, rng: np.random.Generator) -> list[Solid]:
    y_mm = rng.uniform(-NEAR_EDGE_MM, NEAR_EDGE_MM)
    rz_deg = rng.uniform(-180, 180)
    return [Solid(transform_edge(outline_mm, y_mm, rz_deg), rng.uniform(*_INDENTATION_RANGE_MM))]


def _sample_surface(rng: np.random.Generator) -> list[Solid]:
    tilt_deg = rng.uniform(0, 15)
    uphill_deg = rng.uniform(0, 360)
    return [make_surface(tilt_deg, uphill_deg, rng.uniform(*_INDENTATION_RANGE_MM))]


def _sample_distractor(name: str, rng: np.random.Generator) -> list[Solid]:
    transform = partial(transform_edge, y_mm=rng.uniform(-NEAR_EDGE_MM, NEAR_EDGE_MM), rz_deg=rng.uniform(-180, 180))
    indentation_mm = rng.uniform(*_INDENTATION_RANGE_MM)
    return [part.transform(transform, indentation_mm) for part in OBJECTS[name]]
