import pytest

from sayso.tables import TableError
from tests.tables.files import cells, saved

PLAIN = "a,b\n" + ("x," + "y" * 998 + "\n") * 200


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16"])
def test_the_one_accent_may_come_last(tmp_path, encoding):
    assert cells(saved(tmp_path, (PLAIN + "x,José\n").encode(encoding)))[-1] == ("x", "José")


@pytest.mark.parametrize("cell", ["5 €", "£5", "20°C", "ação", "“Hi” – it’s"])
def test_a_windows_column_of_symbols(tmp_path, cell):
    content = "id,item,value\n" + "".join(f"{i},Widget,{cell}\n" for i in range(200))
    assert cells(saved(tmp_path, content.encode("cp1252")))[-1] == ("199", "Widget", cell)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Где моя посылка", "cp1251"), ("荷物はどこですか", "shift_jis"), ("我的包裹在哪里", "gbk")],
)
def test_one_late_cell_in_another_code_page_is_refused(tmp_path, text, encoding):
    with pytest.raises(TableError, match=r"line 202: .*encoding=") as caught:
        cells(saved(tmp_path, f"{PLAIN}x,{text}\n".encode(encoding)))
    assert "--encoding" in caught.value.message("command")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_the_sample_never_ends_within_a_character(tmp_path, encoding, shift):
    text = "x" * shift + "ok🙂" * 12_000
    assert cells(saved(tmp_path, f"a,b\nx,{text}\n".encode(encoding)))[1] == ("x", text)
