"""A small HTTP server, for the engines that need a GPU and for faults that a real one cannot be made to show."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    path: str
    headers: dict
    body: dict | None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        content = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append(seen := Seen(self.path, dict(self.headers), json.loads(content or "null")))
        answer = self.server.answer(seen) or (404, {"detail": "Not Found"})
        status, body, *headers = answer if isinstance(answer, tuple) else (200, answer)
        whole = isinstance(body, dict | bytes)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if whole else "text/event-stream")
        for name, value in headers:
            self.send_header(name, value)
        if whole:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_header(*(("Content-Length", len(body)) if whole else ("Transfer-Encoding", "chunked")))
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body) if whole else self._stream(body)

    do_POST = do_GET

    def _stream(self, events):
        """None drops the connection."""
        for event in events:
            if event is None:
                self.close_connection = True
                return
            content = (event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n").encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(content), content))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer, tls=None):
    """`answer` gives a document, a list of events, (status, document, headers...), or None for 404."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.seen = answer, []
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


DONE = "data: [DONE]\n\n"
TEMPLATE_TOKENS = 11


def delta(finish=None, count=None, **fields):
    usage = {} if count is None else {"usage": {"completion_tokens": count}}
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}], **usage}


def language_server(owner="vllm", prefix="", models=("tiny",), fault=lambda seen: None, **card):
    """Two tokens a chunk, and a token for each word of the prompt. `fault` may answer in its place."""

    def answer(seen):
        if seen.path == f"{prefix}/v1/models":
            return {"data": [{"id": name, "owned_by": owner, **card} for name in models]}
        if seen.path not in (f"{prefix}/v1/chat/completions", f"{prefix}/v1/completions"):
            return None
        if instead := fault(seen):
            return instead
        body, is_chat = seen.body, "messages" in seen.body
        prompt = (
            len((body["messages"][0]["content"] if is_chat else body["prompt"]).split()) + TEMPLATE_TOKENS * is_chat
        )
        piece = delta(content=" a b") if is_chat else {"choices": [{"text": " a b"}]}
        usage = {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": body["max_tokens"]}}
        return [delta(role="assistant", content=""), *[piece] * (body["max_tokens"] // 2), delta("length"), usage, DONE]

    return answer
