"""Packing, unpacking and relocating, and archives that a machine must refuse."""

import gzip
import json
import os
import random

import pytest

from kuntur.shared.environments.archive import PLACEHOLDER, pack, unpack


def contents(root):
    return {
        str(path.relative_to(root)): (
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            os.access(path, os.X_OK),
        )
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_comes_back_as_it_was(tmp_path, seed):
    chance, folders = random.Random(seed), [tmp_path / "tree"]
    folders[0].mkdir()
    for number in range(40):
        path = chance.choice(folders) / f'{number} é\n"'
        match chance.randrange(4):
            case 0:
                path.mkdir()
                folders.append(path)
            case 1:
                path.symlink_to("../nowhere")
            case _:
                path.write_bytes(chance.randbytes(chance.choice([0, 1, 70_000])))
                path.chmod(chance.choice([0o600, 0o755]))
    _, megabytes = pack(folders[0], tmp_path / "archive")
    unpack(tmp_path / "archive", tmp_path / "copy", megabytes, "")
    assert contents(tmp_path / "copy") == contents(folders[0])


def test_the_real_path_replaces_the_placeholder_and_moves_nothing_in_a_program(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tree / "text").write_text(f"a {PLACEHOLDER}/lib b")
    (tree / "program").write_text(binary := f"\0{PLACEHOLDER}/a:{PLACEHOLDER}/b\0next")
    pack(tree, tmp_path / "archive")
    unpack(tmp_path / "archive", root := tmp_path / "root", 1, "")
    assert (root / "text").read_text() == f"a {root}/lib b"
    expected = f"\0{root}/a:{root}/b".ljust(len(binary) - 4, "\0") + "next"
    assert (root / "program").read_text() == expected


@pytest.mark.parametrize(
    "entries",
    [
        [["../outside/x", "file"]],
        [["out", "link", 0, "../outside"], ["out/x", "file"]],
        [["x", "link", 0, "../outside/x"], ["x", "file"]],
        [["bin", "link", 0, "../outside"]],
        [["bin", "folder"], ["large", "file", 2**21]],
        [["bin", "folder"], ["short", "file", 9]],
        [["bin", "device"]],
    ],
)
def test_a_malformed_archive_is_refused_and_writes_nothing_elsewhere(tmp_path, entries):
    (tmp_path / "outside").mkdir()
    lines = "".join(json.dumps(entry) + "\n" for entry in entries)
    (tmp_path / "archive").write_bytes(gzip.compress(lines.encode()))
    with pytest.raises(ValueError):
        unpack(tmp_path / "archive", tmp_path / "root", 1, "/usr/bin/python3")
    assert not list((tmp_path / "outside").iterdir())
