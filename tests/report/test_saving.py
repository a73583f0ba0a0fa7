import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.reports import phone_result

import edgekit
from edgekit.bundle.folder import MANIFEST, checksums
from edgekit.report.page import page_content
from edgekit.report.saving import save_result


def convert(target="ort"):
    return edgekit.convert("example:digits", device="host", target=target, precision="fp32", output="b")


def test_a_saved_result_is_in_the_page_until_the_bundle_is_replaced():
    folder = convert().path
    assert "Nothing has been timed" in (folder / "report.html").read_text()
    found = edgekit.bench(folder, runs=20, harness="python", cool_down=0, save=True)

    (file,) = folder.glob("bench/*.json")
    assert json.loads(file.read_text()) == found.model_dump(mode="json")
    assert str(found.latency_ms) in (folder / "report.html").read_text()
    on_disk = {name: value for name, value in checksums(folder).items() if name != MANIFEST}
    assert edgekit.Bundle.open(folder).manifest.checksums == on_disk

    convert("tflite")
    assert not (folder / "bench").exists()


@pytest.mark.slow
def test_results_saved_at_once_are_all_kept_and_a_deleted_one_is_dropped():
    bundle = convert()
    result = phone_result(bundle.manifest)
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(save_result, [bundle] * 3, [result] * 3))
    files[0].unlink()
    save_result(bundle, result)
    assert (bundle.path / "report.html").read_text().count('class="result"') == 3

    files[1].write_text("{}")
    with pytest.raises(edgekit.InputError, match="has changed since it was measured"):
        edgekit.bench(bundle.path, save=True)


@pytest.mark.slow
def test_a_time_from_another_kind_of_device_is_not_the_headline():
    manifest = edgekit.convert("example:digits", device="android-cpu", precision="fp32").manifest
    on_phone = phone_result(manifest)
    on_pc = on_phone.model_copy(update={"device": on_phone.device.model_copy(update={"os": "linux"})})
    assert [page_content(manifest, [("now", result)])["headlines"][-1].figure for result in (on_phone, on_pc)] == [
        "4.5 ms",
        "Not timed",
    ]


@pytest.mark.slow
def test_a_result_is_not_saved_in_another_model():
    earlier = convert()
    convert("tflite")
    with pytest.raises(edgekit.InputError, match="was replaced"):
        save_result(earlier, phone_result(earlier.manifest))
