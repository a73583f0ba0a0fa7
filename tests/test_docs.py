import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOT_OURS = {"pytest", "PATH", "slow", "real_children", "Quantize"}


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_every_path_and_name_in_the_pages_on_the_code_exists(page):
    files = (file for top in ("edgekit", "converters", "runners") for file in (ROOT / top).rglob("*.py"))
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    defined = set(re.findall(r"^ *(?:def |class )(\w+)|^ *(\w+)(?: =|: )", source, re.MULTILINE))
    names = {name for pair in defined for name in pair} | NOT_OURS | {"edgekit"}
    words = set(re.findall(r"`([\w./]+)`", prose(ROOT / "docs" / page)))
    paths = {word for word in words if re.search(r"[./]", word)}
    assert len(words) > 40 and not words - paths - names
    patterns = (path.replace("NAME", "*").rstrip("/") for path in paths)
    assert not [pattern for pattern in patterns if not any((*ROOT.glob(pattern), *(ROOT / "edgekit").glob(pattern)))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_leads_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_commands_of_a_guide_run_in_order(guide):
    blocks = re.findall(r"^```sh\n(.*?)^```$", guide.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)
    assert blocks
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # as in an activated environment
    command = ["bash", "-euxo", "pipefail", "-c", "".join(blocks)]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
