"""One client's connection. It follows no redirect and uses no proxy, so a key reaches only the host that was named."""

import json
import selectors
import ssl
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

from edgekit import __version__
from edgekit.benching.servers.address import KEY_VARIABLE, ServerAddress
from edgekit.errors import EdgekitError, InputError, MachineError

_CONNECT_S = 10
_MOST_BYTES = 2**30
_LONGEST_LINE = 2**20
_LONGEST_QUOTE = 300
_NOT_THE_PROTOCOL = (ValueError, LookupError, TypeError, AttributeError)  # from reading an answer of another form


class RequestError(Exception):
    """One request failed. `kind` is what a result counts it under."""

    def __init__(self, kind: str, detail: str, status: int | None = None) -> None:
        super().__init__(kind, detail)
        self.kind, self.detail, self.status = kind, detail, status

    @property
    def is_refusal(self) -> bool:
        """The server has no such path, or does not take such a request."""
        return self.status in (400, 404, 405, 422, 501)

    @property
    def is_transient(self) -> bool:
        return self.status == 429 or self.status >= 500 if self.status else self.kind != "timeout"


class RemoteServer:
    def __init__(self, address: ServerAddress, timeout_s: float) -> None:
        self.address, self.timeout_s = address, timeout_s

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def ask(self, path: str, body: object = None) -> dict[str, Any] | None:
        """One JSON object, or None if the server has no such thing."""
        try:
            with Connection(self) as connection, connection.request(path, body) as reply:
                document = json.loads(reply.read())
        except RequestError as error:
            if error.is_refusal or error.kind == "malformed":
                return None
            raise
        return document if isinstance(document, dict) else {"data": document}

    def sanitize(self, text: object) -> str:
        """The server's own words, fit to print and to store."""
        plain = self.address.without_secrets(str(text))
        return " ".join("".join(each if each.isprintable() else " " for each in plain).split())[:_LONGEST_QUOTE]

    def explain(self, error: RequestError) -> EdgekitError:
        where, detail = f"`{self.address}`", self.sanitize(error.detail)
        if error.kind == "connection":
            hint = "check the address, `http` or `https`, and that the server is running"
            if "CERTIFICATE" in detail:
                hint = "name the certificate of its authority in SSL_CERT_FILE"
            return MachineError(f"the connection to {where} failed: {detail}", hint)
        if error.kind == "timeout":
            return MachineError(f"{where} did not answer within {self.timeout_s:g} s", "`--timeout` sets the wait")
        if not error.status:
            return MachineError(f"a request to {where} failed: {detail}", "see the server's log")
        message = f"{where} answered {error.status}: {detail}"
        if error.status in (401, 403):
            step = "check the" if self.address.authorization else "put its"
            return InputError(message, f"{step} key in {KEY_VARIABLE}")
        if error.status < 400:
            return InputError(message, "no redirect is followed; give `--on` the server's own address")
        if error.is_transient:
            return MachineError(message, "wait until it is ready, or see its log")
        return InputError(message, "check `--model`, and that the request fits the model's sizes or context")


class Reply:
    """A successful one, whose body is still to come."""

    def __init__(self, response: HTTPResponse, began: float, timeout_s: float) -> None:
        self._response, self._deadline = response, began + timeout_s
        self.headers, self.began = response.headers, began

    def read(self) -> bytes:
        pieces, size = [], 0
        while piece := self._in_time(self._response.read1(_LONGEST_LINE)):
            pieces.append(piece)
            if (size := size + len(piece)) > _MOST_BYTES:
                raise RequestError("malformed", "the answer is larger than 1 GiB")
        if self._response.length:
            raise RequestError("truncated", "the answer broke off")
        return b"".join(pieces)

    def lines(self) -> Iterator[bytes]:
        while line := self._in_time(self._response.readline(_LONGEST_LINE)):
            yield line

    def _in_time(self, piece: bytes) -> bytes:
        """The socket's own limit does not end an answer that trickles for ever."""
        if perf_counter() > self._deadline:
            raise TimeoutError
        return piece


class Connection(AbstractContextManager["Connection"]):
    def __init__(self, server: RemoteServer) -> None:
        self._server, address = server, server.address
        wait = min(server.timeout_s, _CONNECT_S)
        self._http = (
            HTTPSConnection(address.host, address.port or 443, timeout=wait, context=server.tls)
            if address.secure
            else HTTPConnection(address.host, address.port or 80, timeout=wait)
        )
        self._headers = {"User-Agent": f"edgekit/{__version__}", "Content-Type": "application/json"}
        self._headers |= {"Authorization": address.authorization} if address.authorization else {}

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The next request opens it again."""
        self._http.close()

    @contextmanager
    def request(self, path: str, body: object = None, headers: Mapping[str, str] | None = None) -> Iterator[Reply]:
        """Raises RequestError, also for a fault in reading the reply. The clock starts once it is connected."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        method, url = "GET" if content is None else "POST", self._server.address.prefix + path
        self._connect()
        response = None
        try:
            began = perf_counter()
            self._http.request(method, url, content, {**self._headers, **(headers or {})})
            with self._http.getresponse() as response:
                if response.status != 200:
                    raise RequestError(f"http_{response.status}", _error_text(response), response.status)
                yield Reply(response, began, self._server.timeout_s)
        except (RequestError, OSError, HTTPException, *_NOT_THE_PROTOCOL) as error:
            self.close()
            raise _as_failure(error, begun=response is not None) from None

    def _connect(self) -> None:
        if self._http.sock:
            with selectors.DefaultSelector() as idle:
                idle.register(self._http.sock, selectors.EVENT_READ)
                if not idle.select(0):  # only one that the server has closed has something to read
                    return
            self.close()
        try:
            self._http.connect()
        except OSError as error:
            self.close()
            raise RequestError("connection", str(error.strerror or error)) from None
        self._http.sock.settimeout(self._server.timeout_s)


def _as_failure(error: Exception, begun: bool) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, TimeoutError):
        return RequestError("timeout", "it took too long")
    if not isinstance(error, OSError | HTTPException):
        return RequestError("malformed", f"the answer does not follow the protocol ({type(error).__name__}: {error})")
    if begun:
        return RequestError("truncated", "the answer broke off")
    return RequestError("connection", str(error) if isinstance(error, OSError) else "the answer is not HTTP")


def _error_text(response: HTTPResponse) -> str:
    if location := response.headers["Location"]:
        moved = urlsplit(location)  # its login and its query may be secret
        return f"it redirects to {moved._replace(netloc=moved.netloc.rpartition('@')[2], query='').geturl()}"
    with suppress(ValueError, OSError, HTTPException):
        return message_of(json.loads(response.read(_LONGEST_LINE)))
    return response.reason


def message_of(error: object) -> str:
    """Each server nests the words of an error in its own way."""
    if isinstance(error, dict):
        return next((message_of(error[key]) for key in ("error", "message", "detail") if error.get(key)), str(error))
    return str(error)
