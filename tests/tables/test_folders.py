from sayso.tables import ReadOptions, write_table
from sayso.tables.folders import open_folder, write_folder
from tests.tables.files import saved


def test_no_output_of_a_folder_is_more_open_than_what_it_came_from(tmp_path):
    (source := tmp_path / "in").mkdir()
    saved(source, "a,b\nx,y\n", "open.csv").chmod(0o644)
    saved(source, "a,b\nx,y\n", "own.csv").chmod(0o600)
    source.chmod(0o750)
    table, parts = open_folder(source, ReadOptions(), None)
    output = tmp_path / "out"
    for overwrite in (False, True):
        write_folder(output, parts, [], ((row, ()) for row in table.rows()), overwrite, safe=False)
        modes = [path.stat().st_mode & 0o777 for path in (output, output / "open.csv", output / "own.csv")]
        assert modes == [0o750, 0o640, 0o600]
        (output / "own.csv").chmod(0o644)
    write_table(tmp_path / "all.csv", table, [], [])
    assert (tmp_path / "all.csv").stat().st_mode & 0o777 == 0o600
