"""A package's file is written whole, and any damage is refused before its code runs."""

import io
import json
import os
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import ricci
from ricci.aot import archive, destinations
from ricci.aot.archive import Member
from ricci.aot.loading import fitting
from ricci.aot.loading import package as loading
from ricci.aot.loading.fitting import Gpu
from ricci.aot.manifest import Library, Manifest, Variant
from ricci.errors import PackageError, StorageError, TargetError
from ricci.files import replacing
from tests.support.packages import HERE

FIXTURE = Path(__file__).parent / "format_1" / "affine.ricci"


@pytest.fixture
def refusal(monkeypatch):
    """The message for a file, of which no code may be loaded."""
    monkeypatch.setattr(loading, "open_library", lambda *_: pytest.fail("the library was loaded"))

    def message(path, kind=PackageError):
        with pytest.raises(kind) as caught:
            ricci.load(path)
        return str(caught.value)

    return message


def members():
    with archive.opened(FIXTURE) as opened:
        return opened.members()


def sealed(path, contents):
    with path.open("wb+") as file:
        archive.write(file, contents)
    return path


def with_fields(**fields):
    contents = members()
    manifest = json.loads(contents[archive.MANIFEST].content) | fields
    return contents | {archive.MANIFEST: Member(json.dumps(manifest).encode())}


def zipped(path, contents):
    with zipfile.ZipFile(path, "w") as file:
        for name, member in contents.items():
            file.writestr(name, member.content)
    return path


def test_every_truncation_is_refused(tmp_path, refusal):
    content, path = FIXTURE.read_bytes(), tmp_path / "cut.ricci"
    for length in [*range(0, len(content), len(content) // 20), *range(len(content) - 110, len(content))]:
        path.write_bytes(content[:length])
        assert ("damaged" if length else "not a Ricci package") in refusal(path)
    path.write_bytes(content[:-200])
    assert "truncated" in refusal(path)


def test_a_changed_bit_is_refused_wherever_it_is(tmp_path, refusal):
    content, path = FIXTURE.read_bytes(), tmp_path / "changed.ricci"
    for place in [*range(80), *range(80, len(content), 997), *range(len(content) - 450, len(content))]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        assert "changed.ricci" in refusal(path), place
    path.write_bytes(content + b"\n")
    assert "damaged" in refusal(path)


@pytest.mark.parametrize("pack", [zipped, sealed])
def test_an_altered_member_is_named(tmp_path, refusal, pack):
    contents = members()
    weights = contents["weights.safetensors"].content
    contents["weights.safetensors"] = Member(weights[:-1] + bytes([weights[-1] ^ 1]))
    assert "'weights.safetensors' does not match its checksum" in refusal(
        pack(tmp_path / "m.ricci", contents)
    )


def test_an_altered_manifest_and_another_member_are_refused(tmp_path, refusal):
    assert "changed, or packed again" in refusal(zipped(tmp_path / "m.ricci", with_fields(name="other")))
    assert "'more' was added" in refusal(sealed(tmp_path / "m.ricci", members() | {"more": Member(b"")}))
    assert "malformed" in refusal(sealed(tmp_path / "m.ricci", with_fields(variants=[{}])))


@pytest.mark.parametrize(
    "fields, place",
    [
        ({"parameters": [{"name": "x", "role": "input", "type": "real", "shape": []}]}, "parameters[0].type"),
        ({"takes": {"x": {"parameter": "other"}}}, "takes"),
        ({"returns": {"tuple": [{}]}}, "returns"),
        ({"variants": [{"target": "cpu"}]}, "variants[0].features"),
    ],
)
def test_a_malformed_field_is_named(tmp_path, refusal, fields, place):
    assert f"`{place}` is missing or wrong" in refusal(sealed(tmp_path / "p.ricci", with_fields(**fields)))


def test_a_newer_format_is_named_whatever_else_it_changes(tmp_path, refusal):
    message = refusal(zipped(tmp_path / "m.ricci", with_fields(format=2, files=None)))
    assert "newer format 2" in message and "Upgrade" in message


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "/outside", "..\\outside", "C:outside"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, refusal, name):
    contents = members()
    described = json.loads(contents.pop(archive.MANIFEST).content)
    path = sealed(tmp_path / "m.ricci", archive.with_manifest(described, contents | {name: Member(b"x")}))
    assert f"{name!r} leads outside its folder" in refusal(path)


def test_a_link_is_refused(tmp_path, refusal):
    with zipfile.ZipFile(shutil.copy(FIXTURE, tmp_path / "m.ricci"), "a") as file:
        entry = zipfile.ZipInfo("link")
        entry.external_attr = (stat.S_IFLNK | 0o777) << 16
        file.writestr(entry, "..")
    assert "is a link" in refusal(tmp_path / "m.ricci")


def test_other_files_are_no_packages(tmp_path, refusal):
    assert "no manifest.json" in refusal(zipped(tmp_path / "model.pt2", {"data.pkl": Member(b"")}))
    assert "not a Ricci package" in refusal(__file__)
    assert "no regular file" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "absent", StorageError)


def test_a_machine_that_nothing_fits_is_told_what_the_package_holds(refusal, monkeypatch):
    monkeypatch.setattr(fitting, "machine", lambda: ("linux", "riscv64"))
    message = refusal(FIXTURE, TargetError)
    assert "linux on riscv64" in message and "cpu:x86-64-v2" in message and "cpu:aarch64" in message
    monkeypatch.setattr(fitting, "machine", lambda: ("linux", "x86-64"))
    monkeypatch.setattr(fitting, "has_feature", lambda name: name != "sse4.2")
    assert "without sse4.2" in refusal(FIXTURE, TargetError)


@pytest.mark.parametrize(
    ("device", "picked"),
    [
        (Gpu(7, 5, 64 << 10, 13000), None),
        (Gpu(8, 0, 163 << 10, 13000), "sm_80"),
        (Gpu(8, 6, 99 << 10, 13000), "compute_80"),  # the sm_80 kernels need more shared memory
        (Gpu(8, 9, 99 << 10, 13000), "sm_89"),
        (Gpu(9, 0, 227 << 10, 13000), "sm_90a"),
        (Gpu(9, 0, 227 << 10, 12080), None),
        (Gpu(10, 3, 227 << 10, 13000), "sm_100"),
        (Gpu(12, 0, 99 << 10, 13010), "compute_80"),
    ],
)
def test_a_gpu_gets_the_best_variant_that_it_can_run(monkeypatch, device, picked):
    shared = {"compute_80": 96, "sm_80": 160, "sm_89": 96, "sm_90": 200, "sm_90a": 220, "sm_100": 220}
    variants = [Variant(f"cuda:{name}", [], kib << 10, []) for name, kib in shared.items()]
    library = Library(*fitting.machine(), "", [variant.target for variant in variants], None)
    with archive.opened(FIXTURE) as opened:
        manifest = Manifest.parse(opened.manifest)._replace(variants=variants, libraries=[library])
    monkeypatch.setattr(fitting, "gpu", lambda ordinal: device)
    assert fitting.best(manifest, "cuda") == (picked and f"cuda:{picked}")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fill_the_disk(file, _):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.ricci").write_bytes(b"old")
    monkeypatch.setattr(archive, "write", fill_the_disk)
    with pytest.raises(StorageError, match=r"m\.ricci`: No space left"):
        ricci.package(ricci.op("y[N] = -x[N]", ["x=float32[4]"]), path, targets=[HERE])
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["m.ricci"]


def test_equal_members_give_equal_bytes():
    files = io.BytesIO(), io.BytesIO()
    for file in files:
        archive.write(file, members())
    assert files[0].getvalue() == files[1].getvalue()
    assert {entry.date_time for entry in zipfile.ZipFile(files[0]).infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_a_folder_gets_its_own_files_again_but_keeps_the_users(tmp_path):
    for _ in range(2):
        destinations.write_folder(tmp_path / "ours", members())
    (mine := tmp_path / "weights.safetensors").write_text("mine")
    with pytest.raises(StorageError, match="was not written by Ricci"):
        destinations.write_folder(tmp_path, members())
    assert mine.read_text() == "mine" and sorted(os.listdir(tmp_path)) == ["ours", "weights.safetensors"]


def test_a_file_that_is_replaced_keeps_its_permissions(tmp_path):
    (path := tmp_path / "m.ricci").touch(0o600)
    before = path.stat().st_mode
    with replacing(path) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", before)


def project(*names):
    return archive.with_manifest({"producer": "ricci 0"}, {name: Member(name.encode()) for name in names})


def test_an_earlier_packages_files_go_unless_the_user_changed_them(tmp_path):
    destinations.write_folder(tmp_path, project("old/a.c", "edited.c", "weights"))
    (tmp_path / "edited.c").write_text("mine")
    destinations.write_folder(tmp_path, project("b.c", "weights"))
    assert sorted(os.listdir(tmp_path)) == ["b.c", "edited.c", archive.MANIFEST, "weights"]
    destinations.write_folder(tmp_path, project("old/a.c", "weights"))
    (tmp_path / "weights").write_text("trained")
    with pytest.raises(StorageError, match="weights` was not written by Ricci, or was changed"):
        destinations.write_folder(tmp_path, project("weights"))
    assert (tmp_path / "weights").read_text() == "trained" and (tmp_path / "old" / "a.c").exists()


def test_a_folders_manifest_has_no_say_outside_it(tmp_path):
    (tmp_path / "outside").write_text("../outside")
    (folder := tmp_path / "folder").mkdir()
    (folder / archive.MANIFEST).write_bytes(project("../outside")[archive.MANIFEST].content)
    destinations.write_folder(folder, project("a.c"))
    assert (tmp_path / "outside").exists()


def test_a_project_may_have_more_files_than_a_process_may_open(tmp_path):
    resource = pytest.importorskip("resource")
    limits, most = resource.getrlimit(resource.RLIMIT_NOFILE), os.dup(0)
    os.close(most)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most + 8, limits[1]))
    try:
        destinations.write_folder(tmp_path, project(*map(str, range(20))))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(os.listdir(tmp_path)) == 21
