"""posix_spawn, as the agent calls it."""

import errno
import resource

import pytest

from kuntur.shared.agent.process.libc import posix_spawn


def test_a_descriptor_above_the_limit_is_a_shortage_and_not_the_jobs_fault():
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.raises(OSError) as caught:
        posix_spawn("/bin/true", ["true"], {}, [limit] * 3)
    assert caught.value.errno == errno.EMFILE
