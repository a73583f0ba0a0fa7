"""A scheduler and workers, each in a network namespace of its own."""

import os
import socket
import sqlite3
import ssl
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from harness.command import COMMAND
from harness.lab import write_plan
from harness.rigs.network import Network, eventually
from harness.rigs.phones import Hub

from edgekit import InputError, lab
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.history.store import DEFAULT_STORE

SCHEDULER = "10.9.0.1"
with_extra = pytest.mark.needs("distributed", "cryptography")


class Site:
    """The scheduler's network, with a bridge to which hosts are cabled."""

    def __init__(self, stack):
        self.stack, self.network, self.cables = stack, stack.enter_context(closing(Network())), 0
        self.ip(self.network, "link add lan type bridge", f"addr add {SCHEDULER}/24 dev lan", "link set lan up")
        lab.certificates("keys", ["scheduler", "one", "two", "alice"])
        self.start_scheduler()

    def ip(self, network, *lines):
        subprocess.run(network.command("ip", "-batch", "-"), input="\n".join(lines) + "\n", text=True, check=True)

    def cable(self, network):
        self.cables += 1
        near = f"port{self.cables}"
        self.ip(
            self.network,
            f"link add {near} type veth peer name eth0 netns {network.pid}",
            f"link set {near} master lan up",
        )
        self.ip(network, f"addr add 10.9.0.{self.cables + 1}/24 dev eth0", "link set eth0 up")

    def start(self, network, name, *arguments):
        """As on a host of its own: with its own locks and cache, but for the harness, which is slow to build."""
        home, built = Path(name).resolve(), Path(os.environ["EDGEKIT_CACHE"], "harness")
        if not home.exists():
            home.mkdir()
            built.mkdir(parents=True, exist_ok=True)
            (home / "harness").symlink_to(built)
        environment = os.environ | {"EDGEKIT_CACHE": str(home), "TMPDIR": str(home)}
        with Path(f"{name}.log").open("a") as log:
            return network.start(*COMMAND, "lab", *arguments, env=environment, stderr=log)

    def start_scheduler(self):
        flags = "--listen", SCHEDULER, "--certificate", "keys/scheduler.pem"
        self.scheduler = self.start(self.network, "scheduler", "scheduler", *flags)

    def member(self, network, name, *arguments):
        return self.start(network, name, *arguments, "--scheduler", SCHEDULER, "--certificate", f"keys/{name}.pem")


@pytest.fixture
def site(rigs):
    with ExitStack() as stack:
        yield Site(stack)


def said(name):
    text = Path(f"{name}.log").read_text()
    assert "Traceback" not in text
    return text


def query(statement):
    with closing(sqlite3.connect(DEFAULT_STORE, 60)) as connection:
        return connection.execute(statement).fetchall()


def listening(network):
    with network.entered():
        rows = [
            line.split()
            for file in ("tcp", "tcp6")
            for line in Path(f"/proc/thread-self/net/{file}").read_text().splitlines()
        ]
    places = (row[1].split(":") for row in rows if row[3] == "0A")
    return [
        (socket.inet_ntoa(bytes.fromhex(host)[::-1]) if len(host) == 8 else host, int(port, 16))
        for host, port in places
    ]


@with_extra
@pytest.mark.needs("ziglang")
def test_each_job_has_one_result_after_a_worker_a_device_and_the_run_are_killed(site, rigs, bundle, tmp_path):
    hubs = {name: site.stack.enter_context(closing(Hub(rigs, tmp_path / f"hub-{name}"))) for name in ("one", "two")}
    for hub in hubs.values():  # their serials are the same on both hosts
        site.cable(hub.network)
        hub.add_phone()
        hub.add_phone()

    def start_worker(name):
        return site.member(hubs[name].network, name, "worker", "--name", name, "--tag", f"on-{name}")

    def measuring(name):
        """The phones on which a harness runs."""
        found = []
        for pid in hubs[name].network.processes("edgekit-harness"):
            with suppress(OSError):
                found += [p for p in hubs[name].phones if Path(f"/proc/{pid}/exe").readlink().is_relative_to(p.folder)]
        return found

    def finished():
        assert run.poll() is None, said("alice")
        return len(query("SELECT * FROM results")) if "] detector" in said("alice") else 0

    def watch():
        """From the phones' side, so that the jobs of a killed worker are seen too."""
        while not over.wait(0.1):
            crowds.update(count for name in hubs for count in Counter(measuring(name)).values())

    over, crowds = threading.Event(), set()
    (watcher := threading.Thread(target=watch)).start()
    site.stack.callback(watcher.join)
    site.stack.callback(over.set)
    workers = {name: start_worker(name) for name in hubs}
    eventually(lambda: all("Joined" in said(name) for name in hubs), "the workers")
    devices = '["all", "model:Rig Phone", "tag:on-two"]'
    settings = 'settings = { duration = "1s", meter = "none" }'
    plan = write_plan(f'bundles = "out/detector"\ndevices = {devices}\nrepeats = 4\ncool_down = 0\n{settings}')
    run = site.member(site.network, "alice", "run", plan)

    eventually(lambda: finished() >= 2 and measuring("one"), "a job on the first worker", 180)
    workers["one"].kill()
    phone = eventually(lambda: measuring("two"), "a job on the second")[0]
    phone.unplug()
    eventually(lambda: len(query("SELECT DISTINCT host FROM attempts WHERE status = 'lost'")) == 2, "both losses")
    workers["one"] = start_worker("one")
    phone.plug()
    eventually(lambda: finished() and measuring("one"), "the worker to return")
    run.kill()
    run.wait()

    before = [result for result in lab.results() if result.status != "pending"]
    in_flight = query("SELECT ticket FROM attempts WHERE status IS NULL")
    assert 2 <= len(before) < 24 and in_flight
    eventually(lambda: not measuring("one") and not measuring("two"), "jobs to end with nobody to tell")
    # Meanwhile someone else runs a plan on the same phones.
    other = write_plan(f'bundles = "out/detector"\nrepeats = 1\ncool_down = 0\n{settings}', "other.toml")
    runs = [site.member(site.network, "alice", "run", each) for each in (plan, other)]
    assert [each.wait(180) for each in runs] == [0, 0], said("alice")

    after = lab.results(1)
    assert [(result.job.number, result.status) for result in after] == [(n, "measured") for n in range(1, 25)]
    assert all(result in after for result in before)
    assert query("SELECT count(*), count(DISTINCT job) FROM attempts WHERE run = 1 AND status = 'measured'") == [
        (24, 24)
    ]
    assert set(in_flight) & set(query("SELECT ticket FROM attempts WHERE status = 'measured'"))
    assert all(result.host == "two" for result in after if result.job.devices == "tag:on-two")
    assert [run.measured for run in lab.runs()] == [24, 4]
    spans = query("SELECT host, device, started, ended FROM attempts WHERE ended ORDER BY host, device, started")
    assert len({span[:2] for span in spans}) == 4
    assert all(a[3] <= b[2] for a, b in pairwise(spans) if a[:2] == b[:2])
    assert crowds == {1}
    assert [said("alice").count(f"Sending detector to {name}") for name in hubs] == [1, 1]


@with_extra
def test_only_the_labs_own_certificates_get_in(site, bundle):
    network = site.stack.enter_context(closing(Network()))
    site.cable(network)
    site.member(network, "one", "worker", "--name", "one", "--device", "local")
    lab.certificates("foreign", ["eve"])
    # This one trusts the lab, so it is the scheduler that must refuse.
    mark = "-----BEGIN CERTIFICATE-----"
    own, trusted = (
        Path("foreign/eve.pem").read_text().rpartition(mark),
        Path("keys/one.pem").read_text().rpartition(mark),
    )
    Path("eve.pem").write_text(own[0] + mark + trusted[2])
    plan = write_plan('bundles = "out/detector"\nrepeats = 1')
    eventually(lambda: "Joined" in said("one"), "the worker")

    for command in (["worker", "--device", "local"], ["run", plan]):
        assert site.start(network, "eve", *command, "--scheduler", SCHEDULER, "--certificate", "eve.pem").wait(60) == 3
    assert said("eve").count("refused the connection") == 2

    # Every port hangs up on a stranger before Dask's greeting, and gives a member that greeting.
    def greeting(place, certificate, tls=True):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            context.load_cert_chain(certificate)
        with (
            site.network.entered(),
            socket.create_connection(place, 20) as plain,
            suppress(ssl.SSLError, ConnectionError),
            context.wrap_socket(plain) if tls else plain as stream,
        ):
            if not tls:
                stream.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return b"pickle" in stream.recv(4096) if tls else b"HTTP" in stream.recv(4096)
        return False

    exposed = [place for each in (site.network, network) for place in listening(each)]
    assert [host for host, _ in exposed] == [SCHEDULER, "10.9.0.2"]
    for place in exposed:
        assert greeting(place, "keys/alice.pem")
        assert not any((greeting(place, None), greeting(place, "eve.pem"), greeting(place, None, tls=False)))

    site.scheduler.kill()
    site.scheduler.wait()
    site.start_scheduler()
    eventually(lambda: said("one").count("Joined") == 2, "the worker to join the new scheduler")
    with site.network.entered():
        assert [job.devices for job in lab.jobs(plan, scheduler=SCHEDULER, certificate="keys/alice.pem")] == ["local"]


@pytest.mark.parametrize("text", ["10.9.0.1", "0.0.0.0:8786", "tcp://rack.test", "[::]", "tls://10.9.0.1"])
def test_beyond_loopback_there_is_no_address_without_a_certificate(text):
    with pytest.raises(InputError, match="needs a certificate"):
        SchedulerAddress.parse(text, None)
    assert str(SchedulerAddress.parse(text, "mine.pem")).startswith("tls://")


@with_extra
def test_certificates_are_private_and_never_replaced_and_expire(monkeypatch):
    from edgekit.lab.cluster import authority

    (first,), (second,) = lab.certificates("keys", ["one"]), lab.certificates("keys", ["two"], days=1)
    assert authority.authority_of(first) == authority.authority_of(second)
    assert {file.stat().st_mode & 0o777 for file in Path("keys").iterdir()} == {0o600}
    for name in ("one", "authority", "../up"):
        with pytest.raises(InputError, match=r"exists|cannot be named"):
            lab.certificates("keys", [name])
    with pytest.raises(InputError, match="not a member's"):
        authority.authority_of(Path("keys/authority.pem"))

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=2)

    monkeypatch.setattr(authority, "datetime", Later)
    with pytest.raises(InputError, match="expired"):
        authority.authority_of(second)
