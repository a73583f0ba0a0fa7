"""The few calls of NVIDIA's driver that TensorRT leaves to its caller. The driver is on any machine with the GPU."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from ...errors import MachineError
from ...tensors import Array

_LIBRARY = "libcuda.so.1"
_PROCESSORS, _MAJOR, _MINOR = 16, 75, 76  # of CUdevice_attribute


class Gpu:
    """The first that CUDA_VISIBLE_DEVICES shows, with the context that TensorRT uses too."""

    def __init__(self) -> None:
        self._device, self._blocks, context, self.stream = c_int(), list[int](), c_void_p(), c_void_p()
        try:
            self._driver = ctypes.CDLL(_LIBRARY)
            self._call("cuInit", 0)
            self._call("cuDeviceGet", byref(self._device), 0)
        except (OSError, RuntimeError) as error:
            hint = "use a machine with one, and its driver; on a Jetson, the user must be in the group `video`"
            raise MachineError(f"TensorRT finds no NVIDIA GPU ({error})", hint) from None
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuStreamCreate", byref(self.stream), 0)  # one that waits for the copies

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            self._driver.cuGetErrorString(status, byref(text := c_char_p()))
            raise RuntimeError(f"{function}: {(text.value or b'%d' % status).decode()}")

    def _number(self, function: str, *arguments: object) -> int:
        self._call(function, byref(number := c_int()), *arguments)
        return number.value

    @property
    def name(self) -> str:
        self._call("cuDeviceGetName", text := ctypes.create_string_buffer(256), len(text), self._device)
        return text.value.decode(errors="replace")

    @property
    def identity(self) -> tuple[object, ...]:
        """All that an engine is tuned to. One name may cover GPUs with more or fewer processors."""
        traits = (self._number("cuDeviceGetAttribute", trait, self._device) for trait in (_MAJOR, _MINOR, _PROCESSORS))
        return self.name, *traits, self._number("cuDriverGetVersion")

    def allocate(self, size: int) -> int:
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(max(size, 1)))
        self._blocks.append(address.value)
        return address.value

    def upload(self, address: int, array: Array) -> None:
        self._call("cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes))

    def download(self, address: int, array: Array) -> Array:
        self._call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes))
        return array

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self.stream)

    def release(self) -> None:
        while self._blocks:
            self._driver.cuMemFree_v2(c_uint64(self._blocks.pop()))
