"""A save is atomic and durable, and leaves no temporary file behind."""

import errno
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import resumable
from refusals import refused

from pympsnn import checkpoint


@pytest.fixture
def path(tmp_path):
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder/run"


def save(path, number):
    checkpoint.save(path, {"a": np.full(1000, number)}, {"number": number})


def number_in(path):
    arrays, values = checkpoint.read(path)
    assert (arrays["a"] == values["number"]).all()
    return values["number"]


def test_training_that_is_killed_in_a_save_ends_as_an_unbroken_run_does(path, tmp_path, capsys):
    """The child is killed once with a few bytes written, and once with all of them written but before the rename."""
    for call, start, step in (("write", 0, 3), ("replace", 2, 5)):
        command = [sys.executable, resumable.__file__, path, "8", call, str(step)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            try:
                assert [child.stdout.readline() for _ in range(2)] == [f"from {start}\n", "stopped\n"]
            finally:
                child.send_signal(signal.SIGKILL)
        assert child.returncode == -signal.SIGKILL
        assert sorted(os.listdir(path.parent)) == [".run.partial", "run"]
        assert (path.with_name(".run.partial").stat().st_size < 0.6 * path.stat().st_size) == (call == "write")
    resumable.main(path, 8)
    resumable.main(tmp_path / "unbroken", 8)
    assert capsys.readouterr().out == "from 4\nfrom 0\n"
    assert path.read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert os.listdir(path.parent) == ["run"]


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS flushes with fcntl()")
def test_the_bytes_reach_the_disk_before_the_name_and_the_name_before_the_return(path, monkeypatch):
    calls, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda file: calls.append(os.fstat(file)))
    monkeypatch.setattr(os, "replace", lambda *names: calls.append(replace(*names)))
    save(path, 1)
    file, renamed, folder = calls
    assert (file.st_ino, file.st_size) == (path.stat().st_ino, path.stat().st_size)
    assert (renamed, folder.st_ino) == (None, path.parent.stat().st_ino)


@pytest.mark.parametrize("call", ["write", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, call, error):
    def fail(*_):
        raise error.with_traceback(None)

    save(path, 1)
    with monkeypatch.context() as patch, pytest.raises(type(error)) as caught:  # noqa: PT012
        patch.setattr(os, call, fail)
        save(path, 2)
    assert getattr(caught.value, "filename", str(path)) == str(path)
    assert (os.listdir(path.parent), number_in(path)) == (["run"], 1)


def test_short_writes_and_a_longer_leftover(path, monkeypatch):
    path.with_name(".run.partial").write_bytes(bytes(100_000))
    write = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda file, data: write(file, data[:999]))
        save(path, 1)
    assert (os.listdir(path.parent), number_in(path)) == (["run"], 1)


def test_writers_at_once_never_show_a_mixed_file(path):
    def work(number):
        save(path, number)
        return number_in(path)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(24))) <= set(range(24))
    assert os.listdir(path.parent) == ["run"]


def test_a_link_and_the_permissions_stay(path, tmp_path):
    save(path, 1)
    path.chmod(0o640)
    (link := tmp_path / "latest").symlink_to(path)
    save(link, 2)
    assert (link.is_symlink(), number_in(path), stat.S_IMODE(path.stat().st_mode)) == (True, 2, 0o640)


@pytest.mark.parametrize("name", ["x" * 255, "é" * 127, "a b"])
def test_any_name(path, monkeypatch, name):
    monkeypatch.chdir(path.parent)
    save(name, 1)
    assert (len(os.listdir()), number_in(name)) == (1, 1)


def test_what_is_no_file(path):
    for call in (lambda name: save(name, 1), checkpoint.read):
        with pytest.raises(FileNotFoundError, match="run/deeper'"):
            call(path / "deeper")
        with pytest.raises(IsADirectoryError):
            call(path.parent)
        for name in (3, "", None):
            with refused(TypeError, f"path is {name!r}"):
                call(name)
    os.mkfifo(path)
    for call in (lambda name: save(name, 1), checkpoint.read):
        with refused(ValueError, "pipe"):
            call(path)
