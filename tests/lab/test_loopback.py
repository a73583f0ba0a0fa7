"""A lab of one user on one machine, started with no certificate."""

import os
import re
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness.command import COMMAND
from harness.lab import QUICK, write_plan
from harness.rigs.network import eventually

from edgekit import InputError, MachineError, __version__, lab

pytestmark = pytest.mark.needs("distributed", "cryptography")


@pytest.fixture
def start():
    started = []

    def start(role, *arguments, until):
        with Path(f"{role}.log").open("w") as log:
            started.append(subprocess.Popen([*COMMAND, "lab", role, *arguments], stderr=log))
        return started[-1], eventually(lambda: re.search(until, Path(f"{role}.log").read_text()), f"the {role}")[1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def listening(process):
    import psutil

    return [tuple(each.laddr) for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]


def greets(place, certificate=None, tls=True):
    """Dask speaks first, once it has let someone in."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate)
    with (
        socket.create_connection(place, 20) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) if tls else plain as stream,
    ):
        if not tls:
            stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return bool(re.search(b"pickle|HTTP", stream.recv(4096)))
    return False


def test_it_takes_its_own_user_and_no_other_at_any_port(start, bundle, monkeypatch, tmp_path):
    from edgekit.lab.cluster.authority import own_certificate

    scheduler, address = start("scheduler", "--listen", "127.0.0.1:0", until=r"Listening at tls://(\S+)\n")
    worker, _ = start("worker", "--scheduler", address, "--device", "local", until="(Joined)")
    plan = write_plan(f'bundles = "out/detector"\nrepeats = 1{QUICK}')
    assert [result.status for result in lab.run(plan, scheduler=address)] == ["measured"]

    own = own_certificate()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    with pytest.raises(MachineError, match="refused the connection"):
        lab.jobs(plan, scheduler=address)
    places = listening(scheduler) + listening(worker)
    assert [host for host, _ in places] == ["127.0.0.1"] * 2
    for place in places:
        assert greets(place, own)
        assert not any((greets(place), greets(place, own_certificate()), greets(place, tls=False)))


def test_a_lab_whose_workers_have_another_version_is_refused(start, bundle, monkeypatch):
    _, address = start("scheduler", "--listen", "127.0.0.1:0", until=r"Listening at tls://(\S+)\n")
    start("worker", "--scheduler", address, "--device", "local", "--name", "rack", until="(Joined)")
    plan = write_plan(f'bundles = "out/detector"\nrepeats = 1{QUICK}')
    with monkeypatch.context() as patch:
        patch.setattr("edgekit.lab.cluster.client.__version__", "9.9.9")
        with pytest.raises(MachineError, match=f"`rack` has edgekit {__version__}, and this run has 9.9.9"):
            lab.run(plan, scheduler=address)
    assert len(lab.jobs(plan, scheduler=address)) == 1


def test_members_that_start_together_share_one_private_key():
    from edgekit.lab.cluster.authority import own_certificate

    umask = os.umask(0)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert len(set(pool.map(lambda _: own_certificate().read_bytes(), range(8)))) == 1
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in (own_certificate(), own_certificate().parent)] == [0o600, 0o700]


@pytest.mark.parametrize(
    ("spoil", "said"), [(lambda file: file.chmod(0o644), "other users"), (lambda file: file.write_text("x"), "a key")]
)
def test_a_key_that_is_exposed_or_damaged_is_not_used_and_deleting_it_helps(spoil, said):
    from edgekit.lab.cluster.authority import own_certificate

    before = (file := own_certificate()).read_bytes()
    spoil(file)
    with pytest.raises(InputError, match=said) as raised:
        own_certificate()
    assert raised.value.hint.startswith("delete it") and str(file) in raised.value.message
    file.unlink()
    assert own_certificate().read_bytes() != before
