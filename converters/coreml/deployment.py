"""Which release of Core ML a model is written for."""

from typing import NamedTuple

from edgekit.converters.base import Candidate
from edgekit.errors import RefusedError

IOS_15, IOS_16, IOS_17, IOS_18 = _SPECIFICATIONS = (6, 7, 8, 9)  # later ones add no operator

# The first release of each system that reads each specification.
_RELEASES = {
    "ios": ("iOS", (15, 16, 17, 18)),
    "macos": ("macOS", (12, 13, 14, 15)),
    "watchos": ("watchOS", (8, 9, 10, 11)),
}
_FIRST_WITH = {"w8": IOS_16, "int8": IOS_17, "w4": IOS_18}


class DeploymentTarget(NamedTuple):
    specification: int
    name: str


def deployment_target(candidate: Candidate) -> DeploymentTarget:
    """The newest that the platform reads. Where it does not say, the first that has the precision."""
    platform, first = candidate.platform, _SPECIFICATIONS.index(_FIRST_WITH.get(candidate.precision, IOS_15))
    if candidate.resizable and (platform.os not in _RELEASES or not platform.os_version):
        first = _SPECIFICATIONS.index(IOS_18)  # for its functions
    if platform.os is None or platform.os not in _RELEASES:
        systems = ", ".join(f"{name} {releases[first]}" for name, releases in _RELEASES.values())
        return DeploymentTarget(_SPECIFICATIONS[first], systems)
    name, releases = _RELEASES[platform.os]
    wanted = platform.os_version or releases[first]
    if wanted < releases[first]:
        what = f"Core ML's {candidate.precision}" if first else "an ML Program"
        raise RefusedError(f"{what} needs {name} {releases[first]}, and the profile's `os_version` is {wanted}")
    newest = sum(release <= wanted for release in releases) - 1
    return DeploymentTarget(_SPECIFICATIONS[newest], f"{name} {releases[newest]}")
