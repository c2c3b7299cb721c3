import errno
import io
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from mtlmnn._utils import files
from mtlmnn._utils.archive import ArchiveError, read_archive, write_archive
from mtlmnn._utils.files import atomic_write

KIND = "mtlmnn sample"
ARRAYS = {"rows": np.asfortranarray(np.arange(6.0).reshape(2, 3)), "names": np.array(["é", "007"])}


@pytest.fixture
def path(tmp_path):
    write_archive(tmp_path / "a.npz", KIND, 1, {"answer": [1, None]}, ARRAYS)
    return tmp_path / "a.npz"


def assert_is_the_sample(archive):
    assert archive[:2] == (1, {"answer": [1, None]})
    np.testing.assert_equal(archive.arrays, ARRAYS)


def test_round_trip_and_plain_numpy_opens_it(path):
    archive = read_archive(path, KIND, 1)
    assert_is_the_sample(archive)
    assert archive.arrays["rows"].flags.f_contiguous and archive.arrays["rows"].flags.writeable
    with np.load(path, allow_pickle=False) as plain:
        np.testing.assert_array_equal(plain["rows"], ARRAYS["rows"])


def test_a_full_disk_leaves_the_old_file_and_no_draft(path):
    with pytest.raises(OSError, match=r"a\.npz'"), atomic_write(path) as stream:
        stream.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert_is_the_sample(read_archive(path, KIND, 1))
    assert os.listdir(path.parent) == ["a.npz"]


def test_sudden_death_leaves_the_old_file(path):
    script = (
        "import os, runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['atomic_write'](sys.argv[2]) as stream:\n"
        "    stream.write(b'half'); stream.flush(); os._exit(9)"
    )
    module = sys.modules[atomic_write.__module__].__file__
    assert subprocess.run([sys.executable, "-I", "-c", script, module, path]).returncode == 9
    assert_is_the_sample(read_archive(path, KIND, 1))


@pytest.mark.skipif(os.name == "nt", reason="POSIX links and modes")
def test_links_and_permissions_survive(path):
    path.chmod(0o600)
    link = path.with_name("latest.npz")
    link.symlink_to(path)
    with atomic_write(link) as stream:
        stream.write(b"new")
    assert link.is_symlink() and path.read_bytes() == b"new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_newer_and_foreign_files(path, tmp_path):
    with pytest.raises(ArchiveError, match="not an mtlmnn model file"):
        read_archive(path, "mtlmnn model", 1)
    write_archive(path, KIND, 2, None, {})
    with pytest.raises(ArchiveError, match=r"version 2.*upgrade"):
        read_archive(path, KIND, 1)
    np.savez(tmp_path / "data.npz", X=np.ones(3))
    (tmp_path / "text.npz").write_text("a,b\n")
    for name in ["data.npz", "text.npz"]:
        with pytest.raises(ArchiveError, match="is not an"):
            read_archive(tmp_path / name, KIND, 1)


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [("<f8", (10**9, 10**9), "claims the shape"), ("|O", (1,), "type object"), ("<U0", (10**15,), "type")],
)
def test_absurd_and_pickled_arrays_are_refused_unread(path, descr, shape, cause):
    member = io.BytesIO()
    npy.write_array_header_1_0(member, {"descr": descr, "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path) as archive:
        header = archive.read("header.npy")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.npy", header)
        for name in ARRAYS:
            archive.writestr(f"{name}.npy", member.getvalue())
    with pytest.raises(ArchiveError, match=cause):
        read_archive(path, KIND, 1)


def test_compressed_members_are_refused(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("extra.npy", bytes(10**6))
    with pytest.raises(ArchiveError, match="compressed"):
        read_archive(path, KIND, 1)


def test_every_cut_is_refused_and_no_flipped_byte_changes_an_array(path):
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        with pytest.raises(ArchiveError):
            read_archive(path, KIND, 1)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :])
        try:
            archive = read_archive(path, KIND, 1)
        except ArchiveError:
            continue
        assert_is_the_sample(archive)


@pytest.mark.parametrize("stem", ["short", "long" * 30])
def test_remove_takes_a_files_own_drafts_and_no_others(tmp_path, stem):
    mine, other = tmp_path / f"{stem}-1.npz", tmp_path / f"{stem}-2.npz"
    with files.atomic_write(mine):
        (draft,) = tmp_path.iterdir()
    draft.write_bytes(b"left by a killed process")
    with files.atomic_write(other):
        files.remove(mine)
    assert list(tmp_path.iterdir()) == [other]
