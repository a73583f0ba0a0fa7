"""A language model on a device: the job that has a harness start `llama-server`, and what that server answers.

The requests never leave the device, so no port is opened to the network and no cable's delay is timed.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgekit.bundle import LanguageBundle
from edgekit.errors import InputError, RefusedError
from edgekit.runners.device_session import DeviceSession
from edgekit.runners.job import Job, Server
from edgekit.runners.libraries.programs import SERVER, Program, find_server
from edgekit.runners.protocol import Record
from edgekit.runners.runtimes.session import Setup
from edgekit.runners.supervision import RunFailedError

_THREAD_POOLS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")  # of a BLAS library that it may use
_ERRORS_ONLY = "1"


class Request(NamedTuple):
    path: str
    body: dict[str, Any] | None = None


@dataclass(frozen=True)
class Llama:
    """A bundle and a server to run it, both on the device."""

    device_session: DeviceSession
    bundle: LanguageBundle
    program: Program
    setup: Setup
    files: list[str]
    key: str = field(default_factory=lambda: secrets.token_hex(16))  # any app on a phone can reach the port

    @classmethod
    def staged(cls, device_session: DeviceSession, bundle: LanguageBundle, accelerator: str | None) -> "Llama":
        if accelerator not in (None, "cpu"):
            raise InputError("a gguf bundle's settings and memory are those of the CPU", "drop `--accelerator`")
        if device_session.transport.emulated:
            raise InputError("the emulator does not run a language model", "name a real device with `--on`")
        program = find_server(device_session.transport, device_session.device, device_session.wish.libraries)
        setup = Setup(bundle.manifest.target, [bundle.path / name for name in bundle.manifest.files], {}, {})
        device_session.harness_for(setup)  # before gigabytes are pushed in vain
        return cls(device_session, bundle, program, setup, device_session.stage(setup))

    def job(
        self, requests: Sequence[Request], patience_s: float, threads: int | None = None, timed: Request | None = None
    ) -> Job:
        """Without `threads`, llama.cpp chooses."""
        settings = self.bundle.manifest.settings
        arguments = [self.program.path, "--model", self.files[0], *settings.server_flags]
        arguments += ["--threads", str(threads)] * bool(threads)
        arguments += ["--no-warmup", "--no-webui", "--verbosity", _ERRORS_ONLY, "--host", "127.0.0.1", "--port", "PORT"]
        pools = dict.fromkeys(_THREAD_POOLS, str(threads)) if threads else {}
        server = Server(
            name=SERVER,
            arguments=arguments,
            settings={**self.program.settings, **settings.variables, **pools, "LLAMA_API_KEY": self.key},
            unset="LLAMA_",  # it takes flags through these too
            ready=self._encoded(Request("/props")),
            requests=list(map(self._encoded, requests)),
            timed=self._encoded(timed) if timed else b"",
        )
        return Job(self.setup, [], patience_s, server=server)

    def _encoded(self, request: Request) -> bytes:
        body = b"" if request.body is None else json.dumps(request.body).encode()
        headers = (
            f"{'POST' if body else 'GET'} {request.path} HTTP/1.1",
            "Host: 127.0.0.1",
            "Connection: close",
            f"Authorization: Bearer {self.key}",
            "Content-Type: application/json",
            f"Content-Length: {len(body)}",
        )
        return "\r\n".join((*headers, "", "")).encode() + body


def answer_in(record: Record) -> dict[str, Any]:
    try:
        answer = json.loads(record.text.partition("\r\n\r\n")[2])
    except ValueError:
        raise RunFailedError(f"`{SERVER}` broke off its answer", "try another build of llama.cpp") from None
    if not (error := answer.get("error")):
        return answer
    if error.get("type") == "exceed_context_size_error":
        message = f"the prompt has {error['n_prompt_tokens']:,} tokens, and the context holds {error['n_ctx']:,}"
        raise InputError(message, "shorten it, or convert with a larger `--context`")
    said = " ".join(str(error.get("message")).split())[:300]
    if said.startswith("Failed to parse input"):
        hint = "reword the prompt, or convert with a higher `--precision`"
        raise RefusedError(f"the model wrote bytes that are not text, which `{SERVER}` does not pass on", hint)
    raise RunFailedError(f"`{SERVER}` failed: {said}", "try another build of llama.cpp")
