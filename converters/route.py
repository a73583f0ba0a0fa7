"""How an app is to run a candidate: its processor, its arithmetic, and its delegate's options."""

import re

from edgekit.bundle.manifest import BundleRoute
from edgekit.converters.base import Candidate, arithmetic
from edgekit.device_profiles.accelerator_rules import Scalar, rules_for


def describe_route(candidate: Candidate) -> BundleRoute:
    return BundleRoute(
        accelerator=candidate.accelerator,
        storage=candidate.precision,
        arithmetic=arithmetic(candidate),
        options=_delegate_options(candidate),
    )


def _delegate_options(candidate: Candidate) -> dict[str, Scalar] | None:
    """One that the profile does not settle is left out."""
    if not (rules := rules_for(candidate.target, candidate.accelerator)):
        return None
    known = dict(candidate.platform) | {"arithmetic": arithmetic(candidate), "fp16": arithmetic(candidate) == "fp16"}
    settled = {
        key: known[name[1]] if (name := re.fullmatch(r"{(\w+)}", str(value))) else value
        for key, value in rules.options.items()
    }
    return {key: value for key, value in settled.items() if value is not None} or None
