"""Each fault ends with its cause, prints no figure, and leaves no harness behind."""

import os
import shutil
import signal
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from harness.bundles import QUICK, small_bundle
from harness.rigs.network import eventually
from harness.running import Running

import edgekit
from edgekit.benching.command import model_under_test
from edgekit.benching.measuring import measure
from edgekit.benching.method import parse_method
from edgekit.runners.devices.harness import HarnessOptions
from edgekit.runners.devices.session import open_device_session

with_compiler = pytest.mark.needs("ziglang")


def test_no_device(hub):
    with pytest.raises(edgekit.MachineError, match="no device is attached"):
        edgekit.bench(small_bundle(), on="adb")


def test_several_devices_or_another_serial(hub):
    phones = [hub.add_phone(), hub.add_phone()]
    with pytest.raises(edgekit.InputError, match="2 devices are attached") as caught:
        edgekit.bench(small_bundle(), on="adb")
    assert all(phone.on in caught.value.hint for phone in phones)
    with pytest.raises(edgekit.MachineError, match="`adb:R58M` is not attached"):
        edgekit.bench(small_bundle(), on="adb:R58M")


def test_unauthorised(hub):
    """Debian's adbd asks for no key, so this stands in for a phone whose dialog is not answered."""

    def demand_keys(connection):
        token, command = os.urandom(20), int.from_bytes(b"AUTH", "little")
        with connection, connection.makefile("rb") as stream, suppress(OSError, struct.error):
            while True:
                kind, step, _, size, _, _ = struct.unpack("<4s5I", stream.read(24))
                stream.read(size)
                if (kind, step) != (b"AUTH", 3):  # after the public key, a phone waits for its owner
                    connection.sendall(struct.pack("<6I", command, 1, 0, 20, sum(token), command ^ 0xFFFFFFFF) + token)

    with socket.create_server(("127.0.0.1", 6100)) as server:
        threading.Thread(target=lambda: demand_keys(server.accept()[0]), daemon=True).start()
        threading.Thread(target=hub.adb, args=("connect", "127.0.0.1:6100"), daemon=True).start()
        eventually(lambda: "unauthorized" in hub.adb("devices"), "the adb server's verdict")
        with pytest.raises(edgekit.MachineError, match="is unauthorized") as caught:
            edgekit.bench(small_bundle(), on="adb")
    assert "dialog" in caught.value.hint


@pytest.mark.parametrize(
    ("file", "other", "message"),
    [("known_hosts", "passwd", "host key of `board` is not known"), ("user.pub", "host.pub", "refused the login")],
)
def test_an_unknown_host_key_or_user(board, file, other, message):
    shutil.copy(board.folder / other, board.folder / file)
    with pytest.raises(edgekit.MachineError, match=message):
        edgekit.bench(small_bundle(), on=board.on)


def test_a_board_that_is_off(board):
    board.unplug()
    with pytest.raises(edgekit.MachineError, match=r"does not answer.*Connection refused"):
        edgekit.bench(small_bundle(), on=board.on)


@with_compiler
def test_unplugged_mid_run(device):
    running = Running(device)
    device.unplug()
    assert ("was unplugged" if "adb" in device.on else "does not answer") in running.failure(3)


@with_compiler
@pytest.mark.parametrize("tells_its_room", [True, False])
def test_storage_full(hub, tells_its_room):
    phone = hub.add_phone(storage="2m")
    if not tells_its_room:
        phone.script("df", "exit 1")
    with pytest.raises(edgekit.MachineError, match=r"storage of `adb:.*` is full"):
        edgekit.bench(small_bundle(), on=phone.on, **QUICK)
    assert hub.adb("shell", 'ls "$XDG_CACHE_HOME/edgekit"; echo listed') == "listed\n"


@with_compiler
def test_a_crash(device):
    running = Running(device)
    os.kill(running.harness, signal.SIGSEGV)
    assert running.failure(3).startswith("the harness crashed" + " (SIGSEGV)" * ("adb" in device.on))


@with_compiler
def test_a_hang(device):
    running = Running(device, "--timeout", "4s")
    os.kill(running.harness, signal.SIGSTOP)
    assert "hung" in (error := running.failure(3)) and "while timing the model" in error


@with_compiler
def test_ctrl_c(device):
    running = Running(device)
    running.process.send_signal(signal.SIGINT)
    assert "interrupted" in running.failure(130)


@with_compiler
def test_the_harness_leaves_when_edgekit_is_killed(device):
    running = Running(device)
    running.process.kill()
    running.process.communicate()
    assert eventually(running.harness_is_gone, "the harness to end")


@pytest.mark.parametrize(("sign", "message"), [(signal.SIGSEGV, "crashed (SIGSEGV)"), (signal.SIGSTOP, "hung")])
def test_the_python_harness_crashing_or_hanging(rigs, sign, message):
    running = Running(None, "--harness", "python", "--timeout", "8s")
    os.kill(running.harness, sign)
    assert message in running.failure(3)


def test_a_fast_wrong_answer_fails():
    with open_device_session("local", HarnessOptions("python")) as session:
        tested = model_under_test(small_bundle("ort"), session.device, None)
        swapped = {
            name: np.flip(array, -1) if array.dtype.kind == "f" else array
            for name, array in tested.golden.outputs.items()
        }
        tested = replace(tested, golden=replace(tested.golden, outputs=swapped))
        with pytest.raises(edgekit.RefusedError, match=r"is wrong on cpu.*`features @1 2 3` reaches"):
            measure(session, tested, parse_method(**QUICK))
