import pyarrow as pa
import pytest

import latentia as lt
from latentia.data.files.atomic_write import atomic_file, check_writable, table_writer


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "t.csv").write_text("old")

    def write_half():
        with atomic_file(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_a_link_and_the_permissions_survive(tmp_path):
    (path := tmp_path / "t.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    with atomic_file(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("no/t.csv", "does not exist")])
def test_an_unwritable_path(name, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        check_writable(tmp_path / name)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
def test_awkward_cells_come_back(name, tmp_path):
    cells = {"a, b": ["u,v", 'say "hi"', "two\nlines", "one\rmore"], "n": [1, 2, None, 4]}
    with table_writer(tmp_path / name, ",") as add:
        add(pa.table(cells)[:1])
        add(pa.table(cells)[1:])
    assert lt.read(tmp_path / name).to_pydict() == cells
