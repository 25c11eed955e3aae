"""Compressed files and archives, as their own tools write them."""

import bz2
import gzip
import zipfile

import pyarrow as pa
import pytest

from gridbatch.formats.opening import open_source
from gridbatch.model.errors import InputError
from tests.formats.reading import drain, read, saved
from tests.formats.test_finding_files import COMPRESSORS


@pytest.mark.parametrize("ending", COMPRESSORS)
@pytest.mark.parametrize("padding", [0, 1, 3 << 20])
def test_padding_and_empty_members_are_passed_over(tmp_path, ending, padding):
    members = map(COMPRESSORS[ending], [b"", b"n\n1\n", b"", b"2\n", b""])
    path = saved(tmp_path / f"a.csv.{ending}", b"".join(members) + bytes(padding))
    assert read(path).to_pydict() == {"n": [1, 2]}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_of_no_bytes_has_no_records(tmp_path, ending):
    saved(tmp_path / f"a.csv.{ending}", b"")
    saved(tmp_path / "b.csv", "n\n1\n")
    assert read(tmp_path).to_pydict() == {"n": [1]}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_damaged_member_is_not_taken_for_the_end(tmp_path, ending):
    good = COMPRESSORS[ending](b"x\n" * 100)
    for content in (good + b"?" + good[1:], good + good[:-3], bytes(100)):
        with pytest.raises(InputError, match=r"cannot be read: .*(damaged|cut short)"):
            read(saved(tmp_path / f"a.txt.{ending}", content))


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_member_may_be_far_larger_than_its_file(tmp_path, ending):
    path = saved(tmp_path / f"a.txt.{ending}", COMPRESSORS[ending](b"x" * 3_000_000 + b"\ny"))
    assert read(path, cuts=[(1 << 30, 1 << 20)])["line"].to_pylist() == ["x" * 3_000_000, "y"]


def test_zstd_with_a_long_window(tmp_path):
    frame = bytes.fromhex("28b52ffd 00 a0 210000") + b"n\n1\n"  # A window of 1 GiB, one raw block.
    assert read(saved(tmp_path / "a.csv.zst", frame)).to_pydict() == {"n": [1]}


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("member", ["scans.csv", "-", "./out/SCANS.CSV"])
def test_a_zipped_file(tmp_path, member):
    path = zipped(tmp_path / "scans.csv.zip", {member: "\ufeffn;s\n1;é\n"})
    assert read(path).to_pylist() == [{"n": 1, "s": "é"}]


def test_an_archive_is_read_like_a_folder(tmp_path):
    members = {"y=2/b.csv.bz2": bz2.compress(b"n\n2\n"), "y=1/": "", "y=1/a.csv": "n\n1\n"}
    clutter = {"__MACOSX/y=1/._a.csv": b"\0\5\26\7", "y=1/.DS_Store": b"\0"}
    path = zipped(tmp_path / "a.ZIP", members | clutter)
    files = [f"{path}/y=1/a.csv", f"{path}/y=2/b.csv.bz2"]
    for given in (path, tmp_path, tmp_path / "*.ZIP"):
        assert read(given, file_field="f").to_pydict() == {"n": [1, 2], "y": [1, 2], "f": files}


def test_a_path_can_choose_among_the_members(tmp_path):
    path = zipped(tmp_path / "a.zip", {"README.txt": "x", "a.csv": "n\n1\n", "b.json": '[{"m":2}]'})
    with pytest.raises(InputError, match="different formats"):
        read(path)
    assert read(path / "*.csv").to_pydict() == {"n": [1]}
    assert read(tmp_path / "*.zip/b.json").to_pydict() == {"m": [2]}
    with pytest.raises(InputError, match=r"a\.zip/c\.csv matches no file"):
        read(path / "c.csv")


def test_an_archive_that_cannot_be_read_says_why(tmp_path):
    path = tmp_path / "a.zip"
    whole = zipped(path, {"a.csv": "n\n12345\n"}, zipfile.ZIP_STORED).read_bytes()
    flags = whole.index(b"PK\1\2") + 8
    for content, reason in [
        (whole[:-10], "not a zip file"),
        (b"", "empty, or cut short"),
        (whole.replace(b"12345", b"12346"), "Bad CRC"),
        (whole[:flags] + b"\1" + whole[flags + 1 :], "encrypted"),
        (whole[: flags + 2] + b"\11" + whole[flags + 3 :], "compression is not supported"),
        (zipped(path, {".hidden": ""}).read_bytes(), "no files to read"),
        (zipped(path, {"a.parquet": ""}).read_bytes(), "Parquet inside zip"),
    ]:
        with pytest.raises(InputError, match=reason):
            read(saved(tmp_path / f"{hash(content)}.zip", content))


def test_an_archive_that_changes_while_it_is_read_is_an_error(tmp_path):
    source = open_source(zipped(tmp_path / "a.zip", {"a.csv": "n\n1\n"}), scratch_dir=tmp_path)
    zipped(tmp_path / "a.zip", {"a.csv": "n\n1\n2\n"})
    with pytest.raises(InputError, match="changed while it was being read"):
        drain(source)


class Whole:
    def read(self, file):
        return pa.table({"content": [file.read()]})


def test_a_users_reader_gets_a_file_decompressed_but_an_archive_whole(tmp_path):
    paths = [saved(tmp_path / "a.gz", gzip.compress(b"x")), zipped(tmp_path / "a.zip", {"a": "y"})]
    assert read(paths, format=Whole())["content"].to_pylist() == [b"x", paths[1].read_bytes()]
