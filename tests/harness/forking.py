"""A stand-in for starting an interpreter: still a separate process, but a hundred times sooner."""

import os
import subprocess
import tempfile
import warnings
from importlib import import_module

from edgekit import isolation
from edgekit.converters.coreml.vendor import import_coremltools
from edgekit.converters.frameworks import import_without_frameworks
from edgekit.targets import TARGETS

for _target in TARGETS:
    import_module(f"edgekit.runtime.backends.{_target}")
import_module("edgekit.frontends.tflite.model")
import_module("_tools")
import_coremltools()
import_without_frameworks("onnxruntime.tools.ort_format_model")


def fork_child(request):
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as printed:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the child uses no other thread
            child = os.fork()
        if not child:
            try:
                os.dup2(answer.fileno(), 1)
                os.dup2(printed.fileno(), 2)
                isolation.serve_request(request)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        printed.seek(0)
        return subprocess.CompletedProcess("fork", status, answer.read(), printed.read())
