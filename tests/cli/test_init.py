import pytest

from sayso.schema import PRESETS, read_schema


@pytest.mark.parametrize("preset", PRESETS)
def test_init_writes_a_commented_schema_and_keeps_an_edited_one(run, tmp_path, preset):
    run("init", preset, "-o", "s.yaml")
    assert read_schema(tmp_path / "s.yaml") == read_schema(preset)
    assert (tmp_path / "s.yaml").read_text(encoding="utf-8").startswith("#")
    assert "--overwrite" in run("init", "-o", "s.yaml", status=2)[1]
    assert read_schema(tmp_path / "s.yaml") == read_schema(preset)
