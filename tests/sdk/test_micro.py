import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from harness.net import Net
from numpy.testing import assert_allclose
from sdk.support.building import PROGRAMS, cmake, code_block
from sdk.support.models import PICTURE, echoes, photo_bundle, photo_outputs, stream_bundle, with_ranges
from sdk.support.structures import Golden, Picture, address

import edgekit

ETHOS_U = "cortex-m55-ethos-u55"
FIRMWARE = """
cmake_minimum_required(VERSION 3.16)
project(firmware C CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_library(tflite-micro INTERFACE)
target_include_directories(tflite-micro INTERFACE "{headers}" .)
add_subdirectory(sdk)
add_library(firmware SHARED readme.c)
target_link_libraries(firmware -Wl,--whole-archive digits_sdk -Wl,--no-whole-archive)
"""


@pytest.fixture
def plain_mcu(tmp_path):
    routes = 'routes = [{ target = "tflite", precisions = ["int8", "fp32"] }]'
    (profile := tmp_path / "mcu.toml").write_text(f'{routes}\n[platform]\nos = "bare-metal"\n')
    return profile


def wire_to_the_wheel(firmware, lengths):
    """`lengths` gives each model's size, by its address. The callbacks that are returned must be kept."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    interpreters, tensors = {}, {}

    def allocate(model, arena_bytes):
        interpreters[model] = Interpreter.from_bytes(ctypes.string_at(model, lengths[model]), arena_size=arena_bytes)
        return True

    def tensor(model, is_input, index):
        describe = interpreters[model].get_input_details if is_input else interpreters[model].get_output_details
        return tensors.setdefault(
            (model, is_input, index), np.zeros(describe(index)["shape"], describe(index)["dtype"])
        ).ctypes.data

    def invoke(model):
        for (owner, is_input, index), array in tensors.items():
            if owner == model and is_input:
                interpreters[model].set_input(array, index)
                array.fill(99)  # as the arena's bytes are reused
        interpreters[model].invoke()
        for index in range(lengths["outputs", model]):
            tensor(model, False, index)
            tensors[model, False, index][...] = interpreters[model].get_output(index)

    callbacks = {
        "wheel_allocate": ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t)(allocate),
        "wheel_tensor": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_bool, ctypes.c_size_t)(tensor),
        "wheel_invoke": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(invoke),
    }
    for name, callback in callbacks.items():
        ctypes.c_void_p.in_dll(firmware, name).value = ctypes.cast(callback, ctypes.c_void_p).value
    return callbacks


@pytest.mark.needs("tflite-micro")
@pytest.mark.needs_program("cmake", "c++")
def test_firmware_runs_its_arrays_within_their_arenas(plain_mcu):
    bundles = {
        "digits": edgekit.convert("example:digits", device=plain_mcu, output="digits"),
        "photo": photo_bundle("tflite", plain_mcu),
        "stream": stream_bundle("tflite", plain_mcu, lengths=(2,)),
    }
    bundles["stream"] = edgekit.Bundle.open(with_ranges(bundles["stream"], "ranged", chunk=(-50, 50)))
    sdk = edgekit.package([bundle.path for bundle in bundles.values()], kind="c", output="sdk").path
    methods = set(re.findall(r"resolver\.(\w+)\(", (sdk / "src/interpreters.cc").read_text()))
    assert {"AddConv2D", "AddQuantize", "AddSum"} <= methods
    Path("methods.h").write_text("".join(f"METHOD({method})\n" for method in methods))
    Path("readme.c").write_text(code_block(sdk, "c"))
    Path("CMakeLists.txt").write_text(FIRMWARE.format(headers=PROGRAMS / "tflm"))
    cmake(".", "build")

    firmware, lengths = ctypes.CDLL("build/libfirmware.so"), {}
    for name, bundle in bundles.items():
        start = ctypes.addressof(ctypes.c_char.in_dll(firmware, f"{name}_tflite"))
        lengths |= {
            start: (bundle.path / bundle.manifest.files[0]).stat().st_size,
            ("outputs", start): len(bundle.manifest.outputs),
        }
    _kept = wire_to_the_wheel(firmware, lengths)

    def call(name, *arguments):
        (function := getattr(firmware, name)).restype = ctypes.c_bool
        return function(*(address(each) if isinstance(each, np.ndarray) else each for each in arguments))

    chunk, echo = np.arange(6, dtype=np.float32), np.zeros(6, np.float32)
    assert not call("stream_run", chunk, echo)
    assert call("infer")
    for name in bundles:
        assert call(f"{name}_self_test", ctypes.byref(worst := Golden())) and 25 < worst.sqnr_db <= 200
    for step, expected in enumerate((*echoes(2, 2), *echoes(2))):
        assert (step != 2 or call("stream_reset")) and call("stream_run", chunk, echo)
        assert_allclose(echo, expected)
    firmware.stream_error.restype = ctypes.c_char_p
    assert not call("stream_run", chunk + 46, echo) and b"outside -50..50" in firmware.stream_error()
    image, features = np.zeros(3 * 8 * 12, np.float32), np.zeros(4 * 4 * 6, np.float32)
    assert call("photo_prepare", ctypes.byref(Picture(address(PICTURE), 19, 11, 0)), image, None)
    assert call("photo_run", image, features, None)
    step = bundles["photo"].manifest.outputs[0].runtime.scale  # its kernels round otherwise than XNNPACK's
    assert_allclose(features, photo_outputs(bundles["photo"])[0], rtol=0, atol=1.001 * step)


@pytest.mark.needs("ethos-u-vela")
def test_for_an_ethos_u_the_array_is_vela_s_output():
    bundle = edgekit.convert("example:digits", device=ETHOS_U, io="native", output="digits")
    sdk = edgekit.package(bundle.path, kind="c", output="sdk").path
    array = re.search(r"= \{(.*)\}", (sdk / "src/arrays.c").read_text(), re.DOTALL)[1]
    assert bytes(map(int, re.findall(r"\d+", array))) == (bundle.path / bundle.manifest.route.precompiled).read_bytes()
    assert re.findall(r"resolver\.(\w+)\(", (sdk / "src/interpreters.cc").read_text()) == ["AddEthosU"]
    arena = int(re.search(r"define DIGITS_ARENA_BYTES (\d+)", (sdk / "include/digits_sdk/models.h").read_text())[1])
    assert 0 < arena - bundle.manifest.budgets[1].terms[0].bytes < 4096


def test_an_operator_that_has_no_kernel_there_is_named(plain_mcu):
    net = Net()
    model = net.save(net.TopK(net.input(1, 9), [2], outputs=2))
    bundle = edgekit.convert(model, device=plain_mcu, precision="fp32", output="top")
    with pytest.raises(edgekit.RefusedError, match="needs TOPK_V2 on the CPU"):
        edgekit.package(bundle.path, kind="c", output="sdk")
    assert not Path("sdk").exists()
