"""Stacks, lists of paths and iterables."""

import itertools
import pickle
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from harness.net import Net
from harness.samples import fitted, values

import edgekit
from edgekit.samples import spooling

STACK = np.arange(60, dtype=np.float32).reshape(10, 2, 3)
SAVERS = {
    "a.npy": np.save,
    "fortran.npy": lambda file, x: np.save(file, np.asfortranarray(x)),
    "big-endian.npy": lambda file, x: np.save(file, x.astype(">f8")),
    "a.npz": lambda file, x: np.savez(file, x=x[:, None], other=np.zeros(3)),
    "packed.npz": np.savez_compressed,
}


@pytest.mark.parametrize("file", SAVERS)
def test_a_stack_is_read_by_row_in_any_order_and_again(file):
    SAVERS[file](file, STACK)
    np.testing.assert_array_equal(values(file, 1, 2, 3)[:, 0], STACK)
    picked = pickle.loads(pickle.dumps(fitted(file, 1, 2, 3).subset([7, 2, 9, 4]).subset([0, 1, 3])))
    for _ in range(2):
        np.testing.assert_array_equal([sample["x"][0] for sample in picked], STACK[[7, 2, 4]])


def test_a_spread_crosses_files_of_different_lengths():
    Path("shards").mkdir()
    for name, rows in (("a", STACK[:4]), ("b", STACK[4]), ("c", STACK[5:])):
        np.save(f"shards/{name}.npy", rows)
    np.testing.assert_array_equal([sample["x"] for sample in fitted("shards", 2, 3).spread(3)], STACK[[0, 4, 9]])


@pytest.mark.parametrize("file", ["a.npy", "packed.npz"])
def test_a_stack_is_never_in_memory_whole(file):
    SAVERS[file](file, np.zeros((400, 10_000), np.float32))
    tracemalloc.start()
    try:
        samples = fitted(file, 10_000)
        assert sum(1 for _ in samples) == 400
        assert tracemalloc.get_traced_memory()[1] < 1_600_000  # a tenth of it
    finally:
        tracemalloc.stop()
    assert len(pickle.dumps(samples)) < 1000


def test_the_samples_to_check_on_wait_on_disk(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    net = Net()
    file = net.save(net.ReduceMax(net.input(1, 250_000)))
    np.save("all.npy", np.arange(32, dtype=np.float32)[:, None].repeat(250_000, axis=1))
    options = {"device": "host", "target": "tflite", "precision": "fp32"}
    edgekit.convert(file, **options)  # so that no import is counted
    tracemalloc.start()
    try:
        bundle = edgekit.convert(file, samples="all.npy", **options)
        assert tracemalloc.get_traced_memory()[1] < 16_000_000  # half of them
    finally:
        tracemalloc.stop()
    assert bundle.manifest.accuracy.count == 32
    assert np.load(bundle.path / "golden_input.npz")["x"].shape == (1, 250_000)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize("shape", [(), "x=1x2x3"])
def test_one_file_along_an_open_batch_axis_is_a_stack(shape):
    net = Net()
    file = net.save(net.Add(*(net.input(1, declared=["n", 2, "w"]) for _ in "xy")))
    np.savez("all.npz", x=STACK, y=STACK)
    options = {"device": "host", "samples": "all.npz", "precision": "fp32"}
    manifest = edgekit.convert(file, shape=shape, **options).manifest
    assert (manifest.inputs[1].shape, manifest.accuracy.count) == ((1, 2, 3), 10)
    assert edgekit.convert(file, shape="x=10x2x3", **options).manifest.accuracy.count == 1
    np.savez("all.npz", x=STACK, y=STACK[:7])
    with pytest.raises(edgekit.InputError, match="stacks 10 of `x` and 7 of `y`"):
        edgekit.convert(file, shape=["x=1x2x3", "y=1x2x3"], **options)


@pytest.mark.parametrize("file", ["a.npy", "a.npz"])
@pytest.mark.parametrize("keep", [0, 40, -8])
def test_a_truncated_stack_is_named(file, keep):
    SAVERS[file](file, STACK)
    Path(file).write_bytes(Path(file).read_bytes()[:keep])
    with pytest.raises(edgekit.InputError, match=f"`{file}` is damaged"):
        fitted(file, 1, 2, 3)


def test_a_list_keeps_its_order_however_it_was_typed():
    Path("data/my files").mkdir(parents=True)
    for index in range(3):
        np.save(f"data/my files/{index}.npy", STACK[index])
    lines = ["# chosen", "my files/2.npy ", "", '"my files\\0.npy"', str(Path("data/my files/1.npy").absolute()), ""]
    Path("data/list.TXT").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    np.testing.assert_array_equal(values("data/list.TXT", 2, 3), STACK[[2, 0, 1]])


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"\n\ngone.npy", "list.txt:3: there is no file"), (b"\n", "lists no files"), ("a".encode("utf-16"), "UTF-8")],
)
def test_a_bad_list(content, said):
    Path("list.txt").write_bytes(content)
    with pytest.raises(edgekit.InputError, match=said):
        fitted("list.txt", 2, 3)


def test_a_folder_holds_one_kind_and_may_link_to_itself():
    Path("data").mkdir()
    with pytest.raises(edgekit.InputError, match="holds no samples"):
        fitted("data", 2, 3)
    np.save("data/a.npy", STACK[0])
    Path("data/again").symlink_to(Path("data").absolute())
    assert len(fitted("data", 2, 3)) == 1
    Path("data/b.png").touch()
    with pytest.raises(edgekit.InputError, match=r"mix arrays, .*a\.npy.* with images, .*b\.png"):
        fitted("data", 2, 3)


@pytest.mark.real_children
def test_a_generator_that_reuses_its_buffer_calibrates_in_a_child_and_leaves_nothing(monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    net = Net()
    file = net.save(net.MatMul(net.input(1, 64, name="file"), net.weight(64, 64)))

    def generate():
        buffer = np.empty(64)
        for _ in range(24):
            yield {"file": net.rng.standard_normal(out=buffer), "extra": object()}

    options = {"device": "host", "target": "tflite", "precision": "int8", "min_sqnr": 20}
    manifest = edgekit.convert(file, samples=generate(), **options).manifest
    assert (manifest.quantization.calibration_samples, manifest.accuracy.count) == (18, 6)
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize(
    ("samples", "said"),
    [
        (iter(()), "a generator runs only once"),
        (lambda: STACK, "cannot be a function"),
        ([STACK[0], STACK[0].T], "in item 1 of the samples, `x` is 3x2, not 2x3\nhint: the same sizes"),
        ([(STACK[0], 3)], "item 0 of the samples is a tuple"),
        ([None], "NoneType that holds no array"),
        (itertools.repeat(STACK[0]), "islice"),
    ],
)
def test_a_bad_iterable(samples, said, monkeypatch):
    monkeypatch.setattr(spooling, "MOST_ITEMS", 5)
    with pytest.raises(edgekit.InputError, match=said):
        fitted(samples, 2, 3)
