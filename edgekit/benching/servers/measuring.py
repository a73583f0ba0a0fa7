"""One measurement of a server, in the protocol that its address, its bundle or the server itself tells."""

from edgekit.benching.method import Method
from edgekit.benching.servers.address import ServerAddress
from edgekit.benching.servers.connection import RemoteServer, RequestError
from edgekit.benching.servers.kserve import measure_inferences
from edgekit.benching.servers.openai import list_models, measure_answers
from edgekit.bundle import AnyBundle
from edgekit.bundle.measurement import Device, Measurement, Protocol
from edgekit.errors import InputError
from edgekit.runners.sizes import ShapeChoice


def measure_server(
    address: ServerAddress,
    bundle: AnyBundle | None,
    method: Method,
    model: str | None,
    shape: ShapeChoice,
    concurrency: int,
) -> Measurement:
    server = RemoteServer(address, method.timeout_s)
    try:
        if _protocol(server, bundle, model) == "openai":
            if shape:
                raise InputError("a language model has no `--shape`", "use `--prompt-tokens` and `--output-tokens`")
            figures = measure_answers(server, bundle.as_language() if bundle else None, model, concurrency, method)
        else:
            if method.prompt_tokens or method.output_tokens:
                raise InputError(f"`{address}` serves tensors", "drop `--prompt-tokens` and `--output-tokens`")
            tensors = bundle.as_tensors() if bundle else None
            figures = measure_inferences(server, tensors, model, shape, concurrency, method)
    except RequestError as error:
        raise server.explain(error) from None
    # A right answer does not prove which files the server has, so none of this is taken from the bundle.
    figures |= dict.fromkeys(("model_sha256", "target", "precision", "accelerator", "arithmetic", "threads"))
    return Measurement(
        device=Device(name=str(address), os="", machine="", libc="other"),
        harness="http",
        energy_not_measured="a server is seen only through its answers",
        **figures,
    )


def _protocol(server: RemoteServer, bundle: AnyBundle | None, model: str | None) -> Protocol:
    address = server.address
    if bundle:
        needed: Protocol = "openai" if bundle.is_language else "kserve"
        if address.protocol not in (None, needed):
            hint = "a gguf bundle goes with `/v1`, and any other with `/v2`; drop the URL's end, or the bundle"
            raise InputError(f"`{bundle.path}` is not a model for the protocol that the URL names", hint)
        return needed
    if address.protocol:
        return address.protocol
    if list_models(server) is not None:
        return "openai"
    if server.ask("/v2") is not None:
        return "kserve"
    if model:
        return "openai"
    hint = "check the address and its path; for a language server that lists no models, add `--model`"
    raise InputError(f"`{address}` has neither OpenAI's `/v1/models` nor KServe's `/v2`", hint)
