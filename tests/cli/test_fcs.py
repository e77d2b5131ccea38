"""FCS files as instruments write them."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import latentia as lt

pytestmark = [
    pytest.mark.usefixtures("run"),
    pytest.mark.filterwarnings("ignore:.*(matrix|first is)"),
]
EVENTS = np.array([[100, 7], [200, 8], [300, 9]])
SPILL = {"SPILLOVER": "2,A,B,1,0.5,0.25,1"}
MATRIX = np.array([[1, 0.5], [0.25, 1]])


def write(data, slack=0, **keywords):
    data = data if isinstance(data, bytes) else np.asarray(data, "<f4").tobytes()
    end = 1000 + len(data) - 1 + slack
    keys = {"BYTEORD": "1,2,3,4", "DATATYPE": "F", "MODE": "L", "PAR": 2, "TOT": 3, "NEXTDATA": 0}
    keys |= {"BEGINDATA": 1000, "ENDDATA": end, "P1N": "A", "P2N": "B"}
    keys |= {f"P{n}{key}": value for n in (1, 2) for key, value in {"B": 32, "R": 1024}.items()}
    text = "/" + "".join(f"${key}/{value}/" for key, value in (keys | keywords).items())
    head = "FCS3.1    " + "".join(f"{at:8}" for at in (58, 57 + len(text), 1000, end, 0, 0))
    Path("a.fcs").write_bytes((head + text).encode().ljust(1000) + data)
    return "a.fcs"


def packed(size, order):
    return b"".join(int(value).to_bytes(size, order) for value in EVENTS.flat)


INTEGERS = {"DATATYPE": "I", "P1B": 16, "P2B": 16}
FILES = {
    "the end is one too far": (EVENTS, {"slack": 1}),
    "the end is one short": (EVENTS, {"slack": -1}),
    "padding": (EVENTS.astype("<f4").tobytes() + bytes(24), {}),
    "several data sets": (EVENTS, {"NEXTDATA": 5000}),
    "a type for each channel": (
        b"".join(struct.pack("<dI", *row) for row in EVENTS),
        {"DATATYPE": "D", "P1B": 64, "P2DATATYPE": "I"},
    ),
    "24 bits": (packed(3, "big"), {"DATATYPE": "I", "P1B": 24, "P2B": 24, "BYTEORD": "4,3,2,1"}),
    "a range wider than the bits": (packed(2, "little"), INTEGERS | {"P1R": 2**20}),
    "bits above the range": ((EVENTS + 2**12).astype("<u2").tobytes(), INTEGERS),
    "spillover": (EVENTS @ MATRIX, SPILL),
    "compensated already": (EVENTS, SPILL | {"P1N": "Comp-A", "P2N": "<B>"}),
    "one channel compensated": (
        np.c_[EVENTS[:, 0], EVENTS @ MATRIX[:, 1]],
        SPILL | {"P1N": "FJComp-A"},
    ),
}


@pytest.mark.parametrize("case", FILES)
def test_the_values_are_the_instruments(case):
    data, keywords = FILES[case]
    np.testing.assert_allclose(lt.read(write(data, **keywords)).to_pandas(), EVENTS)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"TOT": 9}, "promises 9 events"),
        ({"DATATYPE": "A"}, "type A"),
        ({"SPILLOVER": "1,C,1"}, "compensate=False"),
    ],
)
def test_other_files_are_refused_in_words(keywords, cause):
    with pytest.raises(ValueError, match=cause):
        lt.read(write(EVENTS, **keywords))


def test_channels_are_told_apart_by_detector_and_the_clock_is_left_out():
    assert lt.read(write(EVENTS, P1S="GFP", P2S="GFP")).column_names == ["GFP (A)", "GFP (B)"]
    with pytest.warns(UserWarning, match='clock: "HDR-T"'):
        assert lt.read(write(EVENTS, P1N="HDR-T")).column_names == ["B"]


@pytest.mark.parametrize("flag", ["", "--no-compensate"])
def test_a_saved_model_reads_new_files_as_it_read_its_own(run, flag):
    cells = np.random.default_rng(0).normal(size=(200, 2)) + 30 * np.eye(2)[np.arange(200) % 2]
    write(cells @ MATRIX, TOT=200, **SPILL)
    run(f"fit a.fcs -k 2 --save model {flag}")
    run("predict model a.fcs --output out.csv")
    expected = cells @ MATRIX if flag else cells
    np.testing.assert_allclose(pd.read_csv("out.csv")[["A", "B"]], expected, atol=1e-4)
