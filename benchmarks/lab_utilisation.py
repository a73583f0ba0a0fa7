"""How busy a lab keeps its devices. Needs the extra `lab`.

python benchmarks/lab_utilisation.py [DEVICES [HOSTS [JOBS FOR EACH DEVICE]]]

The scheduler, the workers, TLS, the bundle's delivery, the dispatcher and the store are the real ones, on loopback.
Only the devices are simulated: a job is a sleep of one second, so nothing here shows what adb costs a host.
"""

import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import edgekit
from edgekit import lab
from edgekit.bundle.measurement import Measurement
from edgekit.lab.cluster.address import SchedulerAddress
from edgekit.lab.cluster.serving import serve_worker
from edgekit.lab.hosts.host import Host
from edgekit.lab.records import Outcome
from edgekit.lab.selectors import LabDevice

JOB_S = 1.0


class SimulatedDevices:
    def __init__(self, names: list[str], found: Measurement) -> None:
        self._inventory = {name: LabDevice(device=found.device.model_copy(update={"name": name})) for name in names}

    def inventory(self) -> dict[str, LabDevice]:
        return self._inventory

    def withdraw(self, device: str) -> None:
        raise AssertionError(device)


def work(name: str, count: int, address: str, found: Measurement) -> None:
    def perform(*_: object) -> Outcome:
        started = time.time()
        time.sleep(JOB_S)
        return Outcome(status="measured", measurement=found, started=started, ended=time.time())

    os.environ["EDGEKIT_CACHE"] = f"cache-{name}"
    devices = SimulatedDevices([f"adb:{name}-{number}" for number in range(count)], found)
    serve_worker(Host(name, devices, perform), SchedulerAddress.parse(address, "keys/lab.pem"))


def cpu_seconds(processes: list[psutil.Process]) -> list[float]:
    return [sum(process.cpu_times()[:2]) for process in processes]


def measure(devices: int = 200, hosts: int = 4, each: int = 10) -> None:
    convert = ["convert", "example:digits", "--device", "host", "--target", "ort", "-o", "model"]
    subprocess.run([sys.executable, "-m", "edgekit", *convert], check=True, capture_output=True)
    found = edgekit.bench("model", runs=100)
    lab.certificates("keys", ["lab"])
    Path("plan.toml").write_text(f'bundles = ["model"]\ndevices = ["all"]\nrepeats = {each}\n')
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    where = {"scheduler": address, "certificate": "keys/lab.pem"}
    start = multiprocessing.get_context("spawn").Process
    children = [start(target=lab.scheduler, kwargs={"listen": address, "certificate": "keys/lab.pem"}, daemon=True)]
    children += [
        start(target=work, args=(f"h{n}", devices // hosts, address, found), daemon=True) for n in range(hosts)
    ]
    for child in children:
        child.start()
    devices -= devices % hosts
    while jobs_listed(where) < devices * each:
        assert all(child.is_alive() for child in children)
        time.sleep(2)

    processes = [psutil.Process(), *(psutil.Process(child.pid) for child in children)]
    before, load, began = cpu_seconds(processes), psutil.getloadavg()[0], time.time()
    results = lab.run("plan.toml", **where)
    seconds = time.time() - began
    spent = [(end - begin) * 1e3 / len(results) for begin, end in zip(before, cpu_seconds(processes), strict=True)]
    for child in reversed(children):
        child.terminate()
        child.join()
    assert len(results) == devices * each and all(result.status == "measured" for result in results)
    print(f"{len(results):,} jobs on {devices} devices and {hosts} hosts took {seconds:.2f} s, from plan to results")
    working = max(result.ended for result in results) - min(result.started for result in results)
    print(f"devices were {each * JOB_S / working:.1%} busy from the first job's start to the last one's end")
    print(f"and {each * JOB_S / seconds:.1%} with connecting, listing the jobs and reading the results back")
    print(
        f"CPU for a job: {spent[0]:.2f} ms in the run, {spent[1]:.2f} in the scheduler, {sum(spent[2:]):.2f} in workers"
    )
    print(f"{os.cpu_count()} cores, with a load average of {load:.1f} at the start")


def jobs_listed(where: dict[str, str]) -> int:
    try:
        return len(lab.jobs("plan.toml", **where))
    except edgekit.MachineError:  # not up yet
        return 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        measure(*map(int, sys.argv[1:]))
