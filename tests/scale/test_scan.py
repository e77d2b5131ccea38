import gzip
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from engine.models import Means
from scale.cases import NUMBERS, by_row, every_case, objective, table
from support import groups

import latentia as lt
from latentia.data.files import chunks

pytestmark = pytest.mark.usefixtures("small_chunks")

WRITERS = {
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=250),
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", lineterminator="\r\n"),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
}


def scanned(source):
    parts = source.partitions.run()
    assert len(parts) > 2
    return pa.concat_tables(parts, promote_options="permissive")


@pytest.mark.parametrize("name", WRITERS)
def test_chunks_hold_what_read_gives(name, tmp_path):
    WRITERS[name](table(), tmp_path / name)
    assert scanned(lt.scan(tmp_path / name)).to_pylist() == lt.read(tmp_path / name).to_pylist()


def test_a_title_blank_rows_and_quoted_line_breaks_survive_the_cuts(tmp_path):
    rows = [f'{i},"line {i % 3}\nand, ""more"""' + "\n" * (i % 50 == 0) for i in range(2000)]
    (path := tmp_path / "t.csv").write_text("\n".join(["Field notes", "", "n,note", *rows]))
    assert scanned(lt.scan(path)).to_pylist() == lt.read(path).to_pylist()


def test_a_column_that_starts_empty_or_whole_takes_its_later_type(tmp_path):
    frame = table()[["a", "colour"]].assign(late=np.where(np.arange(900) < 600, 1, 0.5))
    frame.loc[:600, "colour"] = None
    frame.to_csv(path := tmp_path / "t.csv", index=False, float_format="%g")
    fits = [lt.Mixture(1).fit(X) for X in (lt.scan(path), lt.read(path))]
    assert fits[0].families_ == fits[1].families_
    assert fits[0].log_likelihood_ == pytest.approx(fits[1].log_likelihood_, abs=1e-2)


@every_case
def test_a_fit_is_that_of_the_table_in_memory(case, tmp_path):
    frame = table()[case.used]
    frame.to_parquet(path := tmp_path / "t.parquet")
    streamed, held = case.fit(lt.scan(path)), case.fit(frame)
    assert objective(streamed) == pytest.approx(objective(held), abs=1e-2)
    np.testing.assert_allclose(by_row(held, lt.scan(path), case), by_row(held, frame, case))


def test_a_users_model_streams_too(tmp_path):
    np.save(path := tmp_path / "x.npy", X := groups([[0, 0], [4, 1]], 1000)[0])
    streamed, held = (lt.em(Means(), data, start=X[[0, -1]]) for data in (lt.scan(path), X))
    np.testing.assert_allclose(streamed.trace, held.trace, rtol=1e-12)


def test_selection_scores_and_imputing_take_a_scan(tmp_path):
    frame = table()[NUMBERS]
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    grid = {"n_components": range(2, 5)}
    best = lt.select(lt.GaussianMixture(random_state=0), lt.scan(path), grid=grid).best
    assert best.n_components == 3
    assert best.bic(lt.scan(path)) == pytest.approx(best.bic(frame))
    np.testing.assert_allclose(best.impute(lt.scan(path)).to_pandas(), best.impute(frame))


def test_folders_and_patterns_are_read_in_the_order_of_their_numbers(tmp_path):
    frame = table()[NUMBERS]
    for i in range(12):
        frame[75 * i : 75 * (i + 1)].to_parquet(tmp_path / f"part.{i}.parquet")
    frame[:0].to_parquet(tmp_path / "part.99.parquet")
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "part.*.parquet"):
        pd.testing.assert_frame_equal(scanned(lt.scan(source)).to_pandas(), frame)
    with pytest.raises(ValueError, match="no files"):
        lt.scan(tmp_path / "*.csv")


def test_text_is_parsed_once(tmp_path, monkeypatch):
    table()[NUMBERS].to_csv(path := tmp_path / "t.csv", index=False)
    parsed, read_rows = [], chunks.read_rows
    monkeypatch.setattr(chunks, "read_rows", lambda *a: parsed.append(a[-1]) or read_rows(*a))
    fitted = lt.GaussianMixture(3, random_state=0).fit(source := lt.scan(path))
    fitted.predict(source)
    assert len(parsed) == len(set(parsed)) > 2


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_file_that_changes_between_passes_is_an_error(name, tmp_path):
    frame, path = table()[["a", "c"]], tmp_path / name
    WRITERS[name](frame, path)
    with pytest.raises(ValueError, match=f"{name} has changed"):
        lt.em(Means(), lt.scan(path), callback=lambda _: WRITERS[name](frame[:500], path))


def test_a_bad_cell_is_named_by_its_row_in_the_whole_file(tmp_path):
    frame = table()[NUMBERS]
    frame.loc[800, "c"] = np.inf
    frame.to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="row") as held:
        lt.KMeans(2).fit(frame)
    with pytest.raises(ValueError, match="row") as streamed:
        lt.KMeans(2).fit(lt.scan(path))
    assert str(streamed.value) == str(held.value)


def test_a_cut_gzip_file_is_an_error(tmp_path):
    packed = gzip.compress(table().to_csv(index=False).encode())
    (path := tmp_path / "t.csv.gz").write_bytes(packed[:-2000])
    with pytest.raises(ValueError, match=r"t\.csv\.gz"):
        lt.KMeans(2).fit(lt.scan(path, columns=NUMBERS))


def test_without_room_for_a_working_copy_each_pass_reads_the_file(tmp_path, monkeypatch):
    table()[["a", "c"]].to_csv(path := tmp_path / "t.csv", index=False)
    expected = lt.em(Means(), lt.scan(path), random_state=0).objective
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.warns(UserWarning, match="TMPDIR"):
        assert lt.em(Means(), lt.scan(path), random_state=0).objective == expected


def test_a_fit_holds_a_small_part_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CELLS", 2**15)
    np.save(path := tmp_path / "x.npy", X := groups([[0] * 8, [4] * 8], 200_000)[0])
    model = lt.GaussianMixture(2, n_init=1, random_state=0).fit(X)
    tracemalloc.start()
    model.fit(lt.scan(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_streamed_k_means_ends_soon_after_its_labels_do(tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 2)) + np.repeat([[0], [3], [6]], 1000, axis=0)
    np.save(tmp_path / "t.npy", X)
    held, streamed = (
        lt.KMeans(3, init=X[:3], n_init=1).fit(rows) for rows in (X, lt.scan(tmp_path / "t.npy"))
    )
    assert streamed.n_iter_ <= held.n_iter_ + 2
    np.testing.assert_allclose(streamed.cluster_centers_, held.cluster_centers_, rtol=1e-9)
