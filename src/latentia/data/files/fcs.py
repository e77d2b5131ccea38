"""Reads flow cytometry standard (FCS) files, through FlowIO."""

import io
import struct

import numpy as np
import pyarrow as pa

from latentia.data.files.cells import Cells, check_width


def read_fcs(content: bytes) -> Cells:
    """Read the events on the linear scale. A channel is named for its marker, or else its detector."""
    try:
        import flowio
    except ImportError:
        raise ModuleNotFoundError(
            'FCS files need the extra latentia[fcs]; in its folder, run pip install ".[fcs]"'
        ) from None
    try:
        metadata = flowio.FlowData(io.BytesIO(content), only_text=True)
        check_width(metadata.channel_count)
        if metadata.event_count * metadata.channel_count > len(content):
            raise ValueError(f"its header promises {metadata.event_count:,} events")
        file = flowio.FlowData(io.BytesIO(content))
        events = file.as_array()
    except (
        flowio.exceptions.FlowIOException,
        LookupError,
        ValueError,
        EOFError,
        struct.error,
    ) as error:
        raise ValueError(f"it is not a readable FCS file: {error}") from None
    columns = [pa.array(column) for column in np.ascontiguousarray(events.T)]
    if file.time_index is not None:
        columns[file.time_index] = pa.array(
            (events[:, file.time_index] * 1e6).astype("timedelta64[us]")
        )
    names = [
        marker.strip() or detector
        for marker, detector in zip(file.pns_labels, file.pnn_labels, strict=True)
    ]
    has_matrix = file.text.keys() & {"spill", "spillover"}
    return Cells(
        names,
        columns,
        notes=["The file has a spillover matrix, which is not applied."] if has_matrix else [],
    )
