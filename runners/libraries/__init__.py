"""The vendors' shared libraries that the native harness loads."""

from edgekit.runners.libraries.finding import Libraries, find_libraries

__all__ = ["Libraries", "find_libraries"]
