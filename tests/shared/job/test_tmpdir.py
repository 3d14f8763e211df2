import os
import socket

import pytest

from kuntur.shared.job import tmpdir


@pytest.fixture
def above(tmp_path):
    folder = str(tmp_path / ("deep" * 20))
    os.makedirs(tmpdir.temporary_folder(f"{folder}/dir_1"))
    yield folder
    tmpdir.remove_link(folder)


def shortened(above):
    path = tmpdir.temporary_folder(f"{above}/dir_1")
    return tmpdir.with_short_tmpdir({"TMPDIR": path}, above)["TMPDIR"]


def test_a_long_tmpdir_gets_a_path_that_leaves_room_for_sockets(above):
    short = shortened(above)
    assert os.path.samefile(short, f"{above}/dir_1/.kuntur-tmp")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{short}/{'x' * 31}")
    assert shortened(above) == short
    tmpdir.remove_link(above)
    assert not os.path.exists(short)


def test_a_short_tmpdir_stays_as_it_is():
    env = {"TMPDIR": "/execute/dir_1/.kuntur-tmp"}
    assert tmpdir.with_short_tmpdir(env, "/execute") == env


def test_a_link_that_leads_elsewhere_is_not_used(above, tmp_path):
    link = shortened(above).removesuffix("/dir_1/.kuntur-tmp")
    os.unlink(link)
    os.symlink(tmp_path, link)
    try:
        assert shortened(above).startswith(above)
    finally:
        os.unlink(link)
