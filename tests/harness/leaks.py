"""Looks for a user's samples, and for anything like them, in what edgekit wrote."""

import io
import re
import zipfile

import numpy as np


def contents(folder):
    """The bytes of each file, of each member of an archive, and of each array in C source."""
    waiting = [file.read_bytes() for file in folder.rglob("*") if file.is_file() and ".so" not in file.suffixes]
    while waiting:
        yield (content := waiting.pop())
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                waiting += map(archive.read, archive.namelist())
        for numbers in re.findall(rb"golden\[\] = \{([\d,\s]+)\}", content):
            waiting.append(bytes(map(int, re.findall(rb"\d+", numbers))))


def holds_bytes_of(folder, arrays, length=32):
    """Whether a stretch of one of them is there, from the start or the middle. Flat stretches are nobody's."""
    stretches = [array.tobytes()[start:][:length] for array in arrays for start in (0, array.nbytes // 16 * 8)]
    telling = [stretch for stretch in stretches if len(set(stretch)) > 4]
    assert telling
    return any(stretch in content for content in contents(folder) for stretch in telling)


def correlation(array, samples):
    return max(abs(np.corrcoef(array.ravel(), sample.ravel())[0, 1]) for sample in samples)


def pairs(tokens):
    return set(zip(tokens.ravel()[:-1].tolist(), tokens.ravel()[1:].tolist(), strict=True))
