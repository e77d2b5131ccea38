"""Reads flow cytometry standard (FCS) files. FlowIO parses the keywords and scales the channels."""

import io
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from latentia.data.files.cells import Cells, check_width
from latentia.data.formatting import count
from latentia.data.types import Array

_COMPENSATED = re.compile(r"^(?:fj)?comp[-_ ]|^<.*>$|[-_ (]comp\)?$|\bcompensated\b", re.I)
_BOOKKEEPING = (
    "HDR-"  # how MACSQuant names the channels of an event's time and of the volume so far
)


def read_fcs(content: bytes, *, compensate: bool) -> Cells:
    """Read the events of the first data set, on the linear scale."""
    try:
        import flowio
    except ImportError:
        raise ModuleNotFoundError(
            'FCS files need the extra latentia[fcs]; in its folder, run pip install ".[fcs]"'
        ) from None
    try:
        file = flowio.FlowData(
            io.BytesIO(content), only_text=True, ignore_offset_discrepancy=True, nextdata_offset=0
        )
        check_width(file.channel_count)
        file.events = _raw_events(content, file)
        events = file.as_array()
    except (flowio.exceptions.FlowIOException, LookupError, ValueError, EOFError) as error:
        raise ValueError(f"it is not a readable FCS file: {error}") from None
    notes = ["The file has several data sets, and the first is read."] * bool(
        int(file.text.get("nextdata", 0))
    )
    if spillover := file.text.get("spillover") or file.text.get("spill"):
        notes.append(
            _compensate(events, spillover, file)
            if compensate
            else "The spillover matrix is not applied."
        )
    columns = [pa.array(column) for column in np.ascontiguousarray(events.T)]
    if file.time_index is not None:
        columns[file.time_index] = pa.array(
            (events[:, file.time_index] * 1e6).astype("timedelta64[us]")
        )
    markers = [
        marker.strip() or detector
        for marker, detector in zip(file.pns_labels, file.pnn_labels, strict=True)
    ]
    counts = Counter(markers)
    pairs = list(zip(markers, file.pnn_labels, strict=True))
    names = [
        marker if counts[marker] == 1 or marker == detector else f"{marker} ({detector})"
        for marker, detector in pairs
    ]
    left_out = {
        name: "the instrument's clock"
        for name, (_, detector) in zip(names, pairs, strict=True)
        if detector.startswith(_BOOKKEEPING)
    }
    return Cells(names, columns, notes=notes, left_out=left_out)


def _raw_events(content: bytes, file: Any) -> Array:
    """The $TOT events as they are stored. The end of the data is not relied on, as many files misstate it."""
    text = file.text
    order = text["byteord"].replace(" ", "")
    if text.get("mode", "L").upper() != "L" or order not in (
        "1,2,3,4",
        "1,2",
        "4,3,2,1",
        "2,1",
        "1",
    ):
        raise ValueError("it is not a list of events in a usual order of bytes")
    channels = range(1, file.channel_count + 1)
    kinds = [text.get(f"p{n}datatype", text["datatype"]).strip().upper() for n in channels]
    bits = [text[f"p{n}b"].strip() for n in channels]
    for kind, size in zip(kinds, bits, strict=True):
        if (kind, size) not in (
            ("F", "32"),
            ("D", "64"),
            *(("I", str(n)) for n in range(8, 65, 8)),
        ):
            raise ValueError(
                f"it has a channel of type {kind:.9} with {size:.9} bits, which is not read"
            )
    ends = np.cumsum([int(size) // 8 for size in bits])
    size = file.event_count * int(ends[-1])
    segments = (
        (text.get("begindata", 0), text.get("enddata", 0)),
        (file.header["data_start"], file.header["data_stop"]),
    )
    starts = {
        int(a)
        for a, b in segments
        if int(a) > 0 and 0 <= size <= min(int(b) + 2, len(content)) - int(a)
    }
    if len(starts) != 1:
        raise ValueError(f"its header promises {file.event_count:,} events, but not where they are")
    cells = np.frombuffer(content, np.uint8, size, starts.pop()).reshape(-1, ends[-1])
    events = np.empty((len(cells), len(kinds)))
    for a, (kind, part) in enumerate(zip(kinds, np.split(cells, ends[:-1], axis=1), strict=True)):
        padded = np.zeros((len(part), 4 if kind == "F" else 8), np.uint8)
        padded[:, : part.shape[1]] = part if order[0] == "1" else part[:, ::-1]
        values = padded.view({"F": "<f4", "D": "<f8", "I": "<u8"}[kind])[:, 0]
        if kind == "I":  # bits above the channel's range are not part of the value
            values = values & np.uint64(
                2 ** min(64, (max(1, int(file.pnr_values[a])) - 1).bit_length()) - 1
            )
        events[:, a] = values
    return events


def _compensate(events: Array, spillover: str, file: Any) -> str:
    """Undo the spillover in place, in the channels that are not marked as compensated. Return a note."""
    detectors = [name.strip() for name in file.pnn_labels]
    places = {
        _COMPENSATED.sub(lambda mark: mark[0].strip("<>") * (mark[0][0] == "<"), name): a
        for a, name in enumerate(detectors)
    }
    places = (
        {str(a + 1): a for a in range(len(detectors))}
        | places
        | {name: a for a, name in enumerate(detectors)}
    )
    size, *parts = (part.strip() for part in spillover.split(","))
    try:
        n = int(size)
        positions = np.array([places[name] for name in parts[:n]], np.intp)
        matrix = np.array(parts[n:], np.float64).reshape(n, n)
        is_done = np.array(
            [any(map(_COMPENSATED.search, (detectors[a], file.pns_labels[a]))) for a in positions],
            bool,
        )
        raw, done = positions[~is_done], positions[is_done]
        spilt = events[:, done] @ matrix[np.ix_(is_done, ~is_done)]
        events[:, raw] = (events[:, raw] - spilt) @ np.linalg.inv(
            matrix[np.ix_(~is_done, ~is_done)]
        )
    except (KeyError, ValueError):
        raise ValueError(
            "its spillover matrix does not match its channels, or has no inverse; to read it as it is, "
            "pass --no-compensate, or compensate=False in Python"
        ) from None
    if not raw.size:
        return (
            "The channels are marked as compensated, so the spillover matrix is not applied again."
        )
    skipped = f", and not to the {done.size} that are marked as compensated" if done.size else ""
    channels = count(raw.size, "channel")
    return f"The spillover matrix is applied to {channels}{skipped}; --no-compensate leaves it out."
