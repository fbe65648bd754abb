"""Against a server of the tests' own, on this machine."""

import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import ricci
from ricci.compat.autort import download


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        self.send_response(302 if self.path == "/moved" else server.status)
        self.send_header("Location", "/file")
        self.send_header("Content-Length", str(len(server.body) + server.withheld))
        self.end_headers()
        self.wfile.write(server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.withheld, server.requests = b"weights", 200, 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_file_is_fetched_once(server, tmp_path):
    path = str(tmp_path / "new" / "model.pt")
    assert download(path, f"{server.url}/moved") == download(path, server.url) == download(path) == path
    assert (files_in(tmp_path), server.requests) == ({"new/model.pt": "weights"}, 2)
    assert len(list((tmp_path / "new").iterdir())) == 1


def test_an_absent_file_without_an_address(tmp_path):
    with pytest.raises(FileNotFoundError, match="no `url`") as caught:
        download(tmp_path / "model.pt")
    assert isinstance(caught.value, ricci.Error)


def test_only_the_web_is_an_address(tmp_path):
    (source := tmp_path / "source").write_text("text")
    with pytest.raises(ricci.Error, match="must start with http"):
        download(tmp_path / "copy", source.as_uri())


@pytest.mark.parametrize(
    "changes, is_zip, message",
    [
        ({"status": 404}, False, "cannot fetch.*404"),
        ({"withheld": 5}, False, "ended 5 bytes early"),
        ({}, True, "not a zip file"),
        ({"body": zipped({"other.pt": "x"})}, True, "has no `model.pt`. It holds other.pt"),
        ({"body": zipped({"model.pt": "weights"}).replace(b"weights", b"Weights")}, True, "Bad CRC"),
        *(
            ({"body": zipped({"model.pt": "x", name: "x"})}, True, "would lie outside")
            for name in ("../up", "a/../../up", "..\\up", "/up", "C:up")
        ),
    ],
)
def test_a_failure_leaves_nothing(server, tmp_path, changes, is_zip, message):
    vars(server).update(changes)
    with pytest.raises(ricci.Error, match=message) as caught:
        download(tmp_path / "data" / "model.pt", f"{server.url}/file?token=secret", is_zip)
    assert list(tmp_path.rglob("*")) == [tmp_path / "data"] and "secret" not in str(caught.value)


def test_an_archive_is_unpacked_beside_the_users_files(server, tmp_path):
    (tmp_path / "notes").write_text("mine")
    server.body = zipped({"model.pt": "weights", "words/list": "a b", "notes": "theirs"})
    assert download(tmp_path / "model.pt", server.url, is_zip=True) == tmp_path / "model.pt"
    assert files_in(tmp_path) == {"model.pt": "weights", "words/list": "a b", "notes": "mine"}


def test_the_path_may_be_a_folder_in_the_archive(server, tmp_path):
    server.body = zipped({"set/a": "1", "set/more/b": "2"})
    download(tmp_path / "set", server.url, is_zip=True)
    assert files_in(tmp_path) == {"set/a": "1", "set/more/b": "2"}


def test_a_member_does_not_follow_a_link_out_of_the_folder(server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "link").symlink_to(tmp_path, target_is_directory=True)
    server.body = zipped({"model.pt": "x", "link/up": "x"})
    with pytest.raises(ricci.Error, match="would lie outside"):
        download(tmp_path / "data" / "model.pt", server.url, is_zip=True)
    assert not (tmp_path / "up").exists()
