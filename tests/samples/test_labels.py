from pathlib import Path

import numpy as np
import pytest
from harness.samples import fitted

import edgekit


@pytest.fixture(autouse=True)
def _samples():
    for name in ("data/cat/1.npy", "data/dog/1.npy", "data/dog/my café.NPY"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Path(name).open("wb") as file:
            np.save(file, np.zeros(2))
    np.savez("stack.npz", x=np.zeros((3, 2)), y=[7, 8, 9])


def written(name, text):
    Path(name).write_bytes(text.encode())
    return name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "dog/my café.NPY 9\ncat/1.npy   7\ndog/1.npy\t8\nbird/1.npy 3"),
        ("a.csv", '\ufefffile,label\r\n"cat/1.npy","7"\r\n,\r\n./dog/1.npy, 8,\r\nmy cafe\u0301.NPY,9\r\n'),
        ("a.CSV", "file;label\ndata\\cat\\1.npy;7\ndata\\dog\\1.npy;8\ndata\\dog\\my café.NPY;9"),
        ("a.tsv", "id\tLabel\tfile\n0\t7\tcat/1.npy\n\t8\tdog/1.npy\n2\t9\tmy café.NPY"),
        ("data/cat/a.txt", "../cat/1.npy,7\n../dog/1.npy,8\n../dog/my café.NPY,9"),
    ],
)
def test_labels_find_their_files_however_they_were_written(name, text):
    samples = fitted("data", 2, labels=written(name, text))
    assert (samples.labels(), samples.subset([2, 0]).labels()) == (["7", "8", "9"], ["9", "7"])


def test_labels_by_position_or_by_key_follow_a_subset():
    np.save("y.npy", [7, 8, 9])
    for labels in ("y", "y.npy", written("y.txt", "7\n8\n9\n\n"), iter([7, 8, 9])):
        assert [int(label) for label in fitted("stack.npz", 2, labels=labels).subset([2, 0]).labels()] == [9, 7]


@pytest.mark.parametrize(
    ("samples", "text", "said"),
    [
        ("data", "7\n8\n9", "have no order"),
        ("data", "cat/1.npy,7", "no label for `data.dog.1.npy`"),
        ("data", "1.npy,7", "`1.npy` could be"),
        ("data", "cat/1.npy,7\ncat/1.npy,8", "both `7` and `8`"),
        ("data", "file,id,class\ncat/1.npy,0,7", "a.csv:2: `cat/1.npy` has 2 labels"),
        ("stack.npz", "label\n7\n8\n9", "4 labels for 3 samples"),
        ("stack.npz", "0,7\n1,8\n2,9", "`0,7` names no sample file"),
    ],
)
def test_labels_that_could_mean_several_things(samples, text, said):
    with pytest.raises(edgekit.InputError, match=said):
        fitted(samples, 2, labels=written("a.csv", text))
