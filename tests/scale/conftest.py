import pytest

from latentia.data.files import chunks


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CELLS", 600)
    monkeypatch.setattr(chunks, "BYTES", 8000)
