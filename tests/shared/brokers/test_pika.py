import inspect

import pytest
from pika.adapters.base_connection import BaseConnection
from pika.adapters.utils import io_services_utils


@pytest.mark.parametrize("name", ["_MAX_RECV_BYTES", "_MAX_CONSUME_BYTES"])
def test_pika_still_reads_the_private_attributes_that_the_link_sets(name):
    """Setting one that pika no longer reads would raise nothing, and only slow transfers down."""
    assert "self._transport = " in inspect.getsource(BaseConnection)
    assert f"self.{name}" in inspect.getsource(io_services_utils._AsyncTransportBase)
