"""What an app must set to reach an accelerator, and whether that is worth its while."""

import re
from collections.abc import Sequence

from edgekit.bundle.manifest import Route
from edgekit.converters.base import Candidate, arithmetic
from edgekit.device_profiles import Profile
from edgekit.device_profiles.accelerator_rules import Scalar, rules_for
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.graph.analysis import total_macs
from edgekit.graph.ir import Graph
from edgekit.targets import describe_accelerator
from edgekit.tensors import size_text


def route_of(candidate: Candidate, is_detector: bool) -> Route:
    return Route(
        accelerator=candidate.accelerator,
        storage=candidate.precision,
        arithmetic=arithmetic(candidate),
        options=_delegate_options(candidate, is_detector),
    )


def _delegate_options(candidate: Candidate, is_detector: bool) -> dict[str, Scalar] | None:
    """One that the profile does not settle is left out."""
    if not (rules := rules_for(candidate.target, candidate.accelerator)):
        return None
    known = dict(candidate.platform) | {"arithmetic": arithmetic(candidate), "fp16": arithmetic(candidate) == "fp16"}
    settled = {
        key: known[name[1]] if (name := re.fullmatch(r"{(\w+)}", str(value))) else value
        for key, value in (rules.options | (rules.one_partition if is_detector else {})).items()
    }
    return {key: value for key, value in settled.items() if value is not None} or None


def why_doubtful(candidate: Candidate) -> str | None:
    rules = rules_for(candidate.target, candidate.accelerator)
    return rules.doubtful.get(candidate.precision) if rules else None


def why_distrusted(candidate: Candidate, candidates: Sequence[Candidate]) -> str | None:
    """For a build that no simulator will run. Where its precision is the only one allowed, the user has chosen it."""
    if not (doubt := why_doubtful(candidate)) or all(other.precision == candidate.precision for other in candidates):
        return None
    return (
        f"{doubt}; {describe_accelerator(candidate.accelerator).how_to_simulate} can clear it, "
        f"and `--precision {candidate.precision}` takes it unchecked"
    )


def why_too_small(graph: Graph, candidate: Candidate, profile: Profile) -> str | None:
    rules = rules_for(candidate.target, candidate.accelerator)
    if not rules or (macs := total_macs(graph)) >= rules.least_macs:
        return None
    size, _ = library_sizes(profile, candidate.target, candidate.accelerator).get(
        f"{candidate.accelerator} libraries", (0, "")
    )
    libraries = f"its {size_text(size)} of libraries" if size else "its libraries"
    return (
        f"at {macs:,} MACs the model is probably too small to repay {rules.title} and {libraries}: "
        "a profile with only CPU routes gives a smaller app, and most likely no slower one"
    )
