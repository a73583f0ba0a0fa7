"""Real servers, as child processes."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from google.protobuf import text_format


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_ready(port, path):
    with suppress(OSError):
        (connection := HTTPConnection("127.0.0.1", port, timeout=5)).request("GET", path)
        with connection.getresponse() as response:
            connection.close()
            return response.status == 200
    return False


@contextmanager
def running(command, port, ready_path, log):
    with Path(log).open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 180
        while not _is_ready(port, ready_path):
            assert process.poll() is None and time.monotonic() < deadline, Path(log).read_text(errors="replace")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def triton(repository, *flags):
    port = free_port()
    others = [f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")]
    command = ["tritonserver", f"--model-repository={Path(repository).resolve()}", *others, *flags]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--disable-auto-complete-config"]
    return running(command, port, "/v2/health/ready", Path(repository).with_name("triton.log"))


def llama_server(model, log, *flags):
    port = free_port()
    command = ["llama-server", "--model", model, "--host", "127.0.0.1", "--port", port, "--threads", 1, *flags]
    return running(command, port, "/health", log)


@cache
def _schema():
    """Triton's own, which .ci/unpack-triton puts beside the server."""
    file = Path(shutil.which("tritonserver")).parents[1] / "model_config_pb2.py"
    spec = importlib.util.spec_from_file_location("model_config_pb2", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def parsed_by_triton(model):
    return text_format.Parse(Path(model, "config.pbtxt").read_text(encoding="utf-8"), _schema().ModelConfig())
