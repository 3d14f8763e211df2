import os
import stat

import pytest

from kuntur.shared.system.atomic import write_atomically


@pytest.mark.parametrize(("mode", "expected"), [(None, 0o640), (0o644, 0o644), (0o600, 0o600)])
def test_a_mode_is_exact_and_otherwise_the_umask_decides(tmp_path, mode, expected):
    path = tmp_path / "file"
    path.write_text("old")
    umask = os.umask(0o027)
    try:
        write_atomically(path, b"new", mode=mode)
    finally:
        os.umask(umask)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", expected)
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_in_place_of_the_temporary_file_is_not_followed(tmp_path):
    (other := tmp_path / "other").write_text("kept")
    (tmp_path / "file.tmp").symlink_to(other)
    write_atomically(tmp_path / "file", b"new")
    assert (other.read_text(), (tmp_path / "file").read_text()) == ("kept", "new")


def test_a_failure_names_the_file_and_leaves_it_as_it_was(tmp_path):
    (path := tmp_path / "file").write_text("old")
    (tmp_path / "file.tmp").mkdir()
    with pytest.raises(IsADirectoryError) as failure:
        write_atomically(path, b"new")
    assert (failure.value.filename, path.read_text()) == (str(path), "old")
