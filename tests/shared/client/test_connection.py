from contextlib import closing

import pytest

from kuntur.shared.client.connection import RefusedError, ScheddConnection
from kuntur.shared.ipc import sockets
from kuntur.shared.ipc.packing import pack, unpack
from kuntur.shared.protocol.client.jobs import GetLatestClusters


def test_the_first_releases_refusal_is_told_as_a_schedd_that_needs_upgrading(tmp_path):
    refusal = "The schedd does not know this request; it may be of another release."
    with (
        sockets.listen(tmp_path / "socket") as listener,
        closing(ScheddConnection(sockets.connect(tmp_path / "socket"))) as connection,
        listener.accept()[0] as schedd,
    ):
        schedd.sendall(pack(["error", refusal]))
        with pytest.raises(RefusedError, match="restart the schedd"):
            connection.call(GetLatestClusters())
        assert unpack(schedd.recv(1000)) == [2, "latest_clusters", {}]
