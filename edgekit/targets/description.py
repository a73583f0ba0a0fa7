"""What a description can say. Each default is what holds for most targets or accelerators."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Sdk = Literal["android", "swift", "linux", "micro", "python"]  # `--as c` writes "linux" or "micro"
IntegerType = Literal["floats", "fp32", "int32", "int64", "int64 if needed"]  # "floats" are fp16 where it uses that


class MemoryDemands(NamedTuple):
    """What a model asks of a runtime's memory, in bytes but for the first two."""

    runtime: float = 1  # its code, and what it sets up for any model
    nodes: float = 0  # each has its objects, and in some runtimes its generated code
    file: float = 0  # mapped, or read and copied
    widened: float = 0  # what narrow weights grow by as they are loaded
    layers: float = 0  # weights, repacked for the kernels
    reused: float = 0  # and again for each further layer that reads them, as the steps of an unrolled recurrence do
    winograd: float = 0  # 3x3 weights, which grow as they are transformed
    activations: float = 0  # allocators hold more than the graph needs
    indirection: float = 0  # a pointer for each tap of each output pixel, in every convolution
    patches: float = 0  # the largest convolution's input, unrolled
    pooled: float = 0  # each size of such input that goes to a matrix product, which a pool of scratch space keeps


class VendorCompiler(NamedTuple):
    """A vendor's tool that runs on the build machine, and tells which operators the accelerator takes."""

    module: str  # in `coverage/compilers/`
    title: str
    package: str
    extra: str | None = None  # of edgekit, which installs the package
    platform_key: str | None = None  # the key of a profile's `[platform]` that names the chip to compile for
    output_file: str | None = None  # the name of the precompiled model in a bundle
    output_required: bool = False  # the accelerator runs nothing else, so that file replaces the model
    libraries: str | None = None  # the name of the vendor's libraries, if they have releases of their own
    own_copy_variable: str | None = None  # of the environment: where the user's own copy of those libraries is
    host: str | None = None  # the only kind of machine that it runs on


class Simulator(NamedTuple):
    """Runs a model on the build machine in the accelerator's own arithmetic."""

    title: str
    package: str
    platform_key: str | None = None  # the key of a profile's `[platform]` that names the chip to simulate
    affordable_work: float = 0  # about a minute of it; at 0 it runs only when asked
    whole_models_only: bool = False  # it cannot run a model of which a part falls back to the CPU
    module: str | None = None  # in `verification/`, if it runs the compiler's output in place of the model


@dataclass(frozen=True)
class Delegate:
    """How one target's runtime reaches one accelerator. Its operators are in `device_profiles/accelerators/`."""

    runtime_module: str | None = None  # in `runtime/backends/`, if not the one named after the target
    in_harness: bool = True  # `run` and `bench` can choose it on a device
    compiler: VendorCompiler | None = None
    simulator: Simulator | None = None
    one_size_only: bool = False  # it cannot take a model that has several input sizes
    through_plugin: bool = False  # one of LiteRT's compiles it, and leaves the parts that a file marks to the CPU
    compiles_onnx: bool = False  # it takes plain ONNX in place of the target's format, and so the whole runtime
    runs_in_onnx_runtime: bool = False  # a server's stock ONNX Runtime takes the file, and runs it there


@dataclass(frozen=True)
class TargetDescription:
    """A model format, and the runtime that runs it."""

    title: str  # of the runtime
    package: str  # the Python package with which its models are checked
    delegates: Mapping[str, Delegate]  # by accelerator; a runtime that has a CPU back end lists "cpu" first
    sdks: tuple[Sdk, ...]  # those that can run it

    # Its files
    suffixes: tuple[str, ...] = ()  # of the ready files that it takes as they are, from any converter
    batch_apart: bool = False  # its files hold no shapes, and a batch is not among a tensor's axes
    separate_weights: bool = False  # they are in a second file
    finds_weights_by_name: bool = False  # by default, so the first size's two files share a stem
    reads_originals: bool = False  # on the CPU it can take a model that the graph cannot hold
    gpu_takes_npu_file: bool = False  # an SDK can fall back from the NPU to the GPU with no other build
    operator_list: str | None = None  # a file in the bundle, from which the vendor's tools build a trimmed runtime

    # Its arithmetic
    half_arithmetic: bool = False  # below fp32, its files compute in fp16 wherever they run, and are checked so
    selectable_arithmetic: bool = True  # the caller chooses fp16 or fp32 when it loads a model
    integers: IntegerType = "int32"  # what it computes a model's integers in
    cpu_integers: IntegerType | None = None  # if the CPU differs
    shrinks_remainders: bool = True  # its lowering applies `with_small_remainders`
    cpu_has_fp64: bool = False

    # Its memory on the CPU, measured on x86-64 Linux. `benchmarks/memory_estimate.py` checks both figures.
    bytes_per_demand: MemoryDemands | None = None  # the least that cover what `bench` measured for public models
    code_bytes: int | None = None  # of its C library with no model, which a check cannot measure through a wheel

    # Its runtime
    systems: tuple[str, ...] | None = None  # the only operating systems that it runs on, and never under emulation
    systems_hint: str = ""  # what to do on any other
    part_of_system: bool = False  # Apple's systems hold it, so an app ships no library
    runtime_in_package: bool = True  # if not, a device gets the runtime from elsewhere, and needs only NumPy
    stand_in: str | None = None  # what checks its models on a machine that lacks the runtime
    cpu_fallback: str | None = None  # for a runtime with no CPU back end: the target whose runtime takes its file
    builds_engine: bool = False  # it compiles each model on the device, which may take minutes
    in_c_library: bool = True  # `runners/native/library/` has a back end for it, and so has the native harness
    needs_64_bits: bool = False  # that back end does
    takes_threads: bool = True  # the caller sets their number
    shared_module: str | None = None  # in `runtime/backends`, if the sizes of a file can share packed weights
    wheel_times_operators: bool = True
    wheel_lacks_npu_and_fp16: bool = False  # from Python it reaches no NPU, and its CPU computes only in fp32

    @property
    def has_cpu(self) -> bool:
        return "cpu" in self.delegates


@dataclass(frozen=True)
class AcceleratorDescription:
    """What holds for a processor, whichever runtime reaches it."""

    processor: Literal["cpu", "gpu", "npu"]
    sdks: tuple[Sdk, ...]  # those that can use it
    has_fp32: bool = False  # if not, it computes even an fp32 model in fp16
    has_performance_mode: bool = False  # the caller chooses its clocks, as a `PerformanceMode`
    soc_prefixes: tuple[str, ...] = ()  # of Android's `Build.SOC_MODEL`, on the phones that have it
    simulated_on_pc_by: str | None = None  # libraries that on x86-64 only simulate it, so that timings mean nothing
    kernels: str | None = None  # in `verification/`: a module that emulates its float kernels, where they are known
    margin_db: float = 0  # above the floor, in emulation: for what that does not know of its arithmetic
