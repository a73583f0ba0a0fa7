"""Which release of Core ML a model is written for."""

from typing import NamedTuple

from edgekit.device_profiles.schema import Platform
from edgekit.errors import RefusedError

IOS_15, IOS_16, IOS_17, IOS_18 = _SPECIFICATIONS = (6, 7, 8, 9)  # later ones add no operator

# The first release of each system that reads each specification.
_RELEASES = {
    "ios": ("iOS", (15, 16, 17, 18)),
    "macos": ("macOS", (12, 13, 14, 15)),
    "watchos": ("watchOS", (8, 9, 10, 11)),
}


class DeploymentTarget(NamedTuple):
    specification: int
    name: str


def deployment_target(platform: Platform) -> DeploymentTarget:
    """The newest that the platform reads. Where it does not say, the first with ML Programs."""
    if platform.os is None or platform.os not in _RELEASES:
        return DeploymentTarget(IOS_15, ", ".join(f"{name} {releases[0]}" for name, releases in _RELEASES.values()))
    name, releases = _RELEASES[platform.os]
    wanted = platform.os_version or releases[0]
    if wanted < releases[0]:
        raise RefusedError(f"an ML Program needs {name} {releases[0]}, and the profile's `os_version` is {wanted}")
    newest = sum(release <= wanted for release in releases) - 1
    return DeploymentTarget(_SPECIFICATIONS[newest], f"{name} {releases[newest]}")
