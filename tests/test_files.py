import os
from pathlib import Path

import pytest

import fastinfer as fi
from fastinfer.files import write_whole


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, os.strerror(28))

    path = tmp_path / "result"
    path.write_bytes(b"old")
    monkeypatch.setattr(Path, "replace", disk_full)
    with pytest.raises(fi.FileAccessError, match="result: No space"):
        write_whole(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "private", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_whole(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.parametrize("name", ["missing/result", "."])
def test_a_path_that_cannot_be_a_file_is_named(tmp_path, name):
    with pytest.raises(fi.FileAccessError, match="Cannot write"):
        write_whole(tmp_path / name, b"new")
