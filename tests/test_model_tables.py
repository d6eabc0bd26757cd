import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "model_tables.py"))


def test_the_tables_of_arguments_and_recipes_follow_the_code():
    page = SCRIPT["PAGE"].read_text("utf-8")
    assert "`conv_channels=256`" in page
    assert SCRIPT["updated"](page) == page, "Run scripts/model_tables.py."
