"""`edgekit.bench`: a bundle, measured on a device."""

import os
from collections.abc import Sequence
from typing import Literal

from edgekit.benching.generating import measure_generation
from edgekit.benching.measuring import measure
from edgekit.benching.method import Duration, parse_method
from edgekit.benching.subject import Subject
from edgekit.bundle import Bundle, LanguageBundle, open_bundle
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.measurement import Device, Measurement
from edgekit.errors import InputError
from edgekit.paths import Paths
from edgekit.report.saving import check_can_save, save_result
from edgekit.runners.harnesses import Wish
from edgekit.runners.routes import choose_route
from edgekit.runners.sizes import ShapeChoice, size_named
from edgekit.runners.station import station_at


def bench(
    bundle: Bundle | LanguageBundle | str | os.PathLike[str],
    *,
    on: str = "local",
    shape: ShapeChoice = (),
    prompt_tokens: int | None = None,
    output_tokens: int | None = None,
    threads: int = 1,
    cpus: str | Sequence[int] | None = None,
    accelerator: str | None = None,
    arithmetic: Literal["fp32", "fp16"] | None = None,
    duration: Duration | None = None,
    runs: int | None = None,
    sustained: Duration | None = None,
    profile: bool = False,
    meter: str = "auto",
    cool_down: Duration = "2m",
    timeout: Duration = "2m",
    harness: str = "auto",
    libraries: Paths = (),
    save: bool = False,
) -> Measurement:
    """Measure a bundle's latency, memory and energy on a device, and check its golden sample there.

    The arguments are the flags of `edgekit bench`. Raises RefusedError if the answer is wrong or the accelerator
    does not take the model, InputError for bad input, and MachineError if the device or the harness fails.
    """
    method = parse_method(
        threads=threads,
        cpus=cpus,
        arithmetic=arithmetic,
        duration=duration,
        runs=runs,
        sustained=sustained,
        profile=profile,
        meter=meter,
        cool_down=cool_down,
        timeout=timeout,
        prompt_tokens=prompt_tokens,
        output_tokens=output_tokens,
    )
    bundle = bundle if isinstance(bundle, Bundle | LanguageBundle) else open_bundle(bundle)
    if isinstance(bundle, LanguageBundle) and shape:
        raise InputError("a language model has no `--shape`", "use `--prompt-tokens` and `--output-tokens`")
    if isinstance(bundle, Bundle) and (prompt_tokens or output_tokens):
        raise InputError(f"`{bundle.path}` is not a language model", "drop `--prompt-tokens` and `--output-tokens`")
    if save:
        check_can_save(bundle)
    with station_at(on, Wish.parsed(harness, libraries)) as station:
        if isinstance(bundle, LanguageBundle):
            found = measure_generation(station, bundle, method, accelerator)
        else:
            found = measure(station, subject_of(bundle, station.device, accelerator, shape), method)
    if save:
        save_result(bundle, found)
    return found


def subject_of(bundle: Bundle, device: Device, accelerator: str | None, shape: ShapeChoice = ()) -> Subject:
    chosen = choose_route(bundle, device, accelerator)
    manifest = chosen.bundle.manifest
    size = size_named(manifest, shape)
    return Subject(
        label=manifest.source.name,
        precision=manifest.precision,
        folder=chosen.bundle.path,
        model=size,
        engine=chosen.engine,
        golden=GoldenSample.read(chosen.bundle.path, size.golden),
        precompiled=chosen.precompiled,
        cost=manifest.cost,
        whole=chosen.as_planned and bool(manifest.placement and manifest.placement.whole),
        notes=(chosen.note,) if chosen.note else (),
    )
