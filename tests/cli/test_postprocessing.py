"""Cells and embeddings, from a file to an answer."""

import json

import flowio
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from support import groups


def test_cells_are_merged_and_the_model_keeps_the_cofactor(run):
    bent, side = make_moons(1500, noise=0.06, random_state=0)
    events = np.column_stack([150 * np.sinh(2 * bent), np.arange(1500) / 7])
    with open("cells.fcs", "wb") as file:
        flowio.create_fcs(
            file, events.ravel().tolist(), ["FL1-A", "FL2-A", "Time"], ["CD4", "", ""]
        )
    found = json.loads(
        run("fit cells.fcs -k 10 --covariance full --arcsinh 150 --merge --save m --json").stdout
    )
    assert (list(found["columns"]), found["n_groups"]) == (["CD4", "FL2-A"], 2)
    run("predict m cells.fcs -o o.csv")
    assert adjusted_rand_score(side, pd.read_csv("o.csv")["cluster"]) == 1
    assert "arcsinh(x / 150)" in run("show m").stdout


def test_embeddings_are_described_by_their_text_and_flagged(run, stream):
    X, z = groups(np.eye(3, 12) * 9, 200)
    texts = pd.DataFrame(
        {"text": [f"topic {j} note {i}" for i, j in enumerate(z)], "vector": list(X)}
    )
    texts.to_parquet("t.parquet")
    texts.assign(vector=[-X[0], *X[1:]]).to_parquet("new.parquet")
    line = (
        "fit t.parquet --model kmeans --metric cosine --describe-by text --flag "
        "0.02 --save m --json --report r.html"
    )
    found = json.loads(run(line).stdout)
    assert sorted({text[:7] for text in group} for group in found["exemplars"]) == [
        {text[0][:7]} for text in found["exemplars"]
    ]
    stream()
    assert json.loads(run(line).stdout)["exemplars"] == found["exemplars"]
    for _ in range(2):
        run("predict m new.parquet -o o.csv")
    flagged = pd.read_csv("o.csv")
    assert flagged["score"].idxmin() == 0
    assert 0.01 < flagged["unusual"].mean() < 0.03
    assert json.loads(flagged["vector"][1]) == X[1].tolist()


def test_a_rate_too_small_is_refused_before_the_fit(run):
    assert "needs 999 rows" in run("fit penguins.csv --flag 0.001", status=1).stderr
