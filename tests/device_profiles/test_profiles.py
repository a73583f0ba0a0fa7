from pathlib import Path

import pytest

import edgekit
from edgekit.converters.base import why_unwritable
from edgekit.planning.candidates import list_candidates


def load(text, name="mine.toml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return edgekit.devices(name)[0]


def test_android_npu_is_as_documented():
    (profile,) = edgekit.devices("android-npu")
    assert (profile.budget.package_mb, profile.budget.memory_mb, profile.accuracy.min_sqnr_db) == (200, 1024, 30)
    assert [(route.target, route.accelerator, " ".join(route.precisions)) for route in profile.routes] == [
        ("tflite", "qualcomm-htp", "int8 a16w8 fp16"),
        ("ort", "qualcomm-htp", "int8 a16w8 fp16"),
        ("tflite", "gpu", "fp16 fp32"),
        ("tflite", "cpu", "int8 w8 fp16 fp32"),
        ("ort", "cpu", "int8 w8 fp32"),
    ]


def test_no_built_in_profile_lists_a_route_that_cannot_be_written():
    listed = [
        (each.name, route) for each in edgekit.devices() for route in list_candidates(each, "auto", "auto", "original")
    ]
    assert len(listed) > 100
    assert [f"{name}: {route}" for name, route in listed if why_unwritable(route)] == []


def test_a_profile_of_ones_own_that_lists_one_still_converts():
    load('[[routes]]\ntarget = "ort"\nprecisions = ["fp16", "fp32"]')
    manifest = edgekit.convert("example:digits", device="mine.toml").manifest
    assert manifest.precision == "fp32" and "only in fp32" in manifest.lost[0].reason


def test_a_precision_that_the_format_lacks_is_refused_as_such_and_not_blamed_on_the_profile():
    with pytest.raises(edgekit.RefusedError, match="edgekit writes ort for this route only in fp32"):
        edgekit.convert("example:digits", device="android-cpu", target="ort", precision="fp16")


def test_hardware_facts_name_their_source():
    assert [profile.name for profile in edgekit.devices() if not profile.platform.source] == ["host"]


def test_tables_merge_along_a_chain_of_files_each_relative_to_the_last():
    Path("team").mkdir()
    load('extends = "android-npu"\n[budget]\npackage_mb = 12', "team/base.toml")
    profile = load('extends = "base.toml"\n[budget]\nlatency_ms = 5', "team/phone.toml")
    assert profile.budget.model_dump() == {"package_mb": 12, "memory_mb": 1024, "latency_ms": 5, "energy_mj": None}
    assert (profile.name, profile.platform.abi, len(profile.routes)) == ("phone", "arm64-v8a", 5)


def test_a_file_saved_by_notepad():
    assert load(b'\xef\xbb\xbfextends = "host"\r\n[budget]\r\nmemory_mb = 150\r\n').budget.memory_mb == 150


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            'extends = "host"\n\n[budget]\nmemroy_mb = 5',
            ["mine.toml:4", "`budget.memroy_mb`", "did you mean `memory_mb`"],
        ),
        ('extends = "host"\n[budgets]\nmemory_mb = 5', ["mine.toml:2", "did you mean `budget`"]),
        ('extends = "host"\nmemory_mb = 5', ["belongs under `[budget]`"]),
        ('extends = "host"\n[budget]\nmemory_mb = "5 MB"', ["mine.toml:3", "valid number"]),
        ('extends = "host"\n[budget]\nmemory_mb = -1', ["greater than 0"]),
        ('extends = "host"\n[budget]\nmemory_mb = 5 MB', ["not valid TOML", "line 3"]),
        ('extends = "andriod-npu"', ["did you mean `android-npu`"]),
        ('extends = "mine.toml"', ["extends itself"]),
        ('[[routes]]\ntarget = "tflight"\nprecisions = ["fp32"]', ["mine.toml:2", "'tflite'"]),
        ('[[routes]]\ntarget = "ort"\nprecision = ["fp32"]', ["did you mean `precisions`"]),
        ('[[routes]]\ntarget = "ort"\nprecisions = ["fp32"]\n[[routes]]\ntarget = "x"', ["mine.toml:5"]),
        ("[budget]\nmemory_mb = 5", ["has no routes"]),
        ('extends = "host"'.encode("utf-16"), ["not UTF-8"]),
    ],
)
def test_a_mistake_is_pointed_at(text, said):
    with pytest.raises(edgekit.InputError) as raised:
        load(text)
    assert [words for words in said if words not in str(raised.value)] == []
