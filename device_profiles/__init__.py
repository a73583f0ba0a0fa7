"""Device profiles: one TOML file a device, saying what it runs and what it can afford."""

from edgekit.device_profiles.loading import devices, load_profile
from edgekit.device_profiles.schema import Profile

__all__ = ["Profile", "devices", "load_profile"]
