from types import SimpleNamespace

import pytest

from kuntur.shared.ipc.packing import in_batches


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([], [[]]),
        ([4, 6, 1], [[4, 6], [1]]),
        ([0, 0, 0, 0], [[0, 0, 0], [0]]),
        ([25], [[25], []]),
    ],
)
def test_a_batch_closes_at_either_limit(sizes, expected):
    pieces = [SimpleNamespace(data=bytes(size)) for size in sizes]
    batches = in_batches(pieces, max_bytes=10, max_pieces=3)
    assert [[len(piece.data) for piece in batch] for batch in batches] == expected
