"""Packages for apps: bundles in, and out a library with typed calls that an app team drops into its project."""

from typing import Literal

SdkKind = Literal["android", "swift", "c", "python", "triton"]  # each is a package under `kinds`
