import errno
import os
import stat

import pytest

from npyolo_convert.atomic import atomic_write

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, pipes and permissions")


def test_the_old_content_stays_until_the_block_ends(tmp_path):
    path = tmp_path / ("n" * (255 if os.name == "posix" else 9))  # Windows limits the whole path.
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"now")
        file.seek(1)
        file.write(b"e")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
def test_a_failure_leaves_nothing(tmp_path, failure):
    with pytest.raises(failure), atomic_write(tmp_path / "a") as file:
        file.write(b"half")
        raise failure
    assert not list(tmp_path.iterdir())


def test_errors_name_the_users_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*out\.jpg"), atomic_write(tmp_path / "out.jpg"):
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(FileNotFoundError, match=r"out\.jpg"), atomic_write(tmp_path / "missing" / "out.jpg"):
        pass
    with pytest.raises(FileNotFoundError, match=r"other\.jpg"), atomic_write(tmp_path / "out.jpg"):
        (tmp_path / "other.jpg").read_bytes()


@posix
def test_a_link_and_the_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and target.read_bytes() == b"new" and stat.S_IMODE(target.stat().st_mode) == 0o600


@posix
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"data")
        assert reader.read() == b"data" and pipe.is_fifo()
