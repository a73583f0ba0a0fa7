"""A header, sources and CMake: for embedded Linux, or for a microcontroller."""

from edgekit.errors import InputError
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.c import linux, micro


def write(order: Order, folder: Folder) -> Written:
    bare = {profile.platform.os == "bare-metal" for profile in order.profiles}
    if len(bare) > 1:
        raise InputError("only some of these bundles are for a microcontroller", "package those apart from the others")
    return (micro if True in bare else linux).write(order, folder)
