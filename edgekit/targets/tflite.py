"""TensorFlow Lite's format, run by LiteRT, and on a microcontroller by TensorFlow Lite Micro."""

from .description import Delegate, MemoryDemands, Simulator, TargetDescription, VendorCompiler

QAIRT_VARIABLE = "QAIRT_SDK_ROOT"  # Qualcomm's own `envsetup.sh` sets it

DESCRIPTION = TargetDescription(
    title="LiteRT",
    package="ai-edge-litert",
    delegates={
        "cpu": Delegate(compiler=VendorCompiler("xnnpack", "XNNPACK", "ai-edge-litert")),
        "gpu": Delegate(
            runtime_module="litert_gpu",
            # It runs only when asked, since it needs a graphics driver, which a build machine may lack.
            simulator=Simulator("LiteRT's GPU accelerator", "ai-edge-litert", whole_models_only=True),
        ),
        "qualcomm-htp": Delegate(
            through_plugin=True,
            compiler=VendorCompiler(
                "litert_htp",
                "Qualcomm's compiler",
                "onnxruntime-qnn",
                "qnn",
                "soc_model",
                "compiled.tflite",
                libraries="QAIRT",
                own_copy_variable=QAIRT_VARIABLE,
                host="Linux x86_64",
            ),
            simulator=Simulator(
                "Qualcomm's simulator", "onnxruntime-qnn", "soc_model", affordable_work=8e9, module="qualcomm.simulator"
            ),
        ),
        "google-tensor": Delegate(through_plugin=True),
        "mediatek-npu": Delegate(through_plugin=True),
        "ethos-u": Delegate(
            runtime_module="micro",
            in_harness=False,
            compiler=VendorCompiler("vela", "Vela", "ethos-u-vela", "ethos-u", "ethos_u", "vela.tflite", True),
            simulator=Simulator("TensorFlow Lite Micro", "tflite-micro", "ethos_u", affordable_work=3e10),
            one_size_only=True,
        ),
        "nnapi": Delegate(in_harness=False),
    },
    sdks=("android", "linux", "micro", "python"),
    suffixes=(".tflite",),
    gpu_takes_npu_file=True,
    cpu_integers="int64 if needed",
    bytes_per_demand=MemoryDemands(
        16e6, 20e3, file=1.35, widened=1.9, layers=0.5, reused=1, activations=1, indirection=1
    ),
    code_bytes=12_000_000,
    shared_module="litert_shared",
    wheel_times_operators=False,
    wheel_lacks_npu_and_fp16=True,
)
