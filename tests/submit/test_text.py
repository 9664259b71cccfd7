"""A file is read whole up to its limit, whether or not the first read takes all of it."""

import io

import pytest

from roost.formats.errors import FormatError
from roost.formats.text import read_stream


@pytest.mark.parametrize("size", [10, 2**16 - 1, 2**16, 2**16 + 1, 2**18])
def test_text_is_read_whole_up_to_its_limit(size):
    assert read_stream(io.BytesIO(b"x" * size), "it", max_bytes=size) == "x" * size
    with pytest.raises(FormatError, match="over the limit"):
        read_stream(io.BytesIO(b"x" * (size + 1)), "it", max_bytes=size)
