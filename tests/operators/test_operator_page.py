import runpy
from pathlib import Path


def test_the_operator_page_is_what_the_declarations_give():
    script = runpy.run_path(Path(__file__).parents[2] / "docs/generate_operators.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `python docs/generate_operators.py`"
