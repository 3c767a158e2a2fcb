"""Uploading a large blob to a real registry, behind a server that imitates the habits of hosted ones."""

import io
import json
import logging
import os

import pytest
from support.servers.registry import Reply, serving

from envbuild_core.digests import digest_bytes
from envbuild_core.errors import NetworkError
from envbuild_core.image.manifest import Descriptor
from envbuild_core.net.registry import upload
from envbuild_core.net.registry.reference import RegistryReference
from envbuild_core.net.registry.refusals import explanation
from envbuild_core.net.registry.repository import RegistryRepository

MIB = 1 << 20
CHUNK = 64 << 10
REAL_CHUNK_SIZES = upload._CHUNK_SIZES


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(upload, "_CHUNK_SIZES", (CHUNK, CHUNK // 4, CHUNK // 16))


@pytest.fixture
def send(registry, through):
    """A function that uploads `data` through a server, and checks that the registry then holds exactly that."""

    def run(front, data):
        blob = Descriptor("application/octet-stream", digest_bytes(data), len(data))
        with RegistryRepository(RegistryReference.parse(through(front)), write=True) as repository:
            assert repository.upload("rootfs.erofs", blob, io.BytesIO(data))
        assert registry.blob(blob.digest).read_bytes() == data

    return run


@pytest.fixture
def data():
    return os.urandom(10 * CHUNK + 5)


def bodies(front):
    return [len(request.body) for request in front.requests if request.body]


def start_of(request):
    return int(request.headers.get("Content-Range", "-1-").rpartition("-")[0])


def refusal(status, message, detail=None):
    return Reply(status, json.dumps({"errors": [{"code": "DENIED", "message": message, "detail": detail}]}).encode())


def test_a_registry_that_takes_4_mib_at_a_time_gets_that_and_progress_is_shown(registry, send, monkeypatch, caplog):
    def like_github(request):
        if "Content-Range" in request.headers and len(request.body) > 4 * MIB:
            return refusal(416, "the request body is too large")
        return registry.forward(request)

    monkeypatch.setattr(upload, "_CHUNK_SIZES", REAL_CHUNK_SIZES)
    with serving(like_github) as front, caplog.at_level(logging.DEBUG, "envbuild"):
        send(front, os.urandom(17 * MIB))
    assert bodies(front) == [16 * MIB, *[4 * MIB] * 4, MIB]
    shown = [message for message in caplog.messages if message.startswith("rootfs.erofs, ")]
    assert len(set(shown)) == 17
    assert shown[-1] == "rootfs.erofs, 17 MiB of 17 MiB"


def test_a_least_chunk_size_is_obeyed_and_a_stale_range_is_not_believed(registry, send, data):
    def like_amazon(request):
        reply = registry.forward(request)
        reply.headers |= {"OCI-Chunk-Min-Length": 4 * CHUNK, "Range": "0-9"}
        return reply

    with serving(like_amazon) as front:
        send(front, data)
    assert bodies(front) == [4 * CHUNK, 4 * CHUNK, 2 * CHUNK + 5]


@pytest.mark.parametrize(("status", "accepted"), [(405, 0), (403, 0), (500, 0), (405, 1), (202, 1), (500, 10)])
def test_a_registry_where_chunks_do_not_work_gets_one_request(status, accepted, registry, send, data):
    def without_chunks(request):
        return Reply(status) if start_of(request) >= accepted * CHUNK else registry.forward(request)

    with serving(without_chunks) as front:
        send(front, data)
    assert bodies(front)[-1] == len(data)


@pytest.mark.parametrize("size", [CHUNK // 2, 2 * CHUNK])
def test_a_proxy_with_a_small_limit_gets_small_chunks(size, registry, send):
    with serving(lambda request: Reply(413) if len(request.body) > 5000 else registry.forward(request)) as front:
        send(front, os.urandom(size))
    assert set(bodies(front)[2:]) == {CHUNK // 16}


def test_only_the_chunk_that_failed_is_sent_again_however_many_fail(registry, send, data):
    failed = set()

    def failing_once(request):
        if request.body and start_of(request) not in failed:
            failed.add(start_of(request))
            return Reply(502)
        return registry.forward(request)

    with serving(failing_once) as front:
        send(front, data)
    assert (len(failed), sum(bodies(front))) == (11, 2 * len(data))


@pytest.mark.parametrize(("start", "arrives"), [(3 * CHUNK, 1000), (3 * CHUNK, CHUNK), (10 * CHUNK, 5)])
@pytest.mark.parametrize("tells_position", [True, False])
def test_a_chunk_that_arrived_in_part_or_unconfirmed_is_not_stored_twice(
    start, arrives, tells_position, registry, send, data
):
    """Version 2 of the real registry discards such an upload. Others say how much they hold, as the front does here."""
    lost = []

    def cutting(request):
        if start_of(request) == start and not lost:
            request.body = request.body[:arrives]
            request.headers.replace_header("Content-Length", str(arrives))
            lost.append(registry.forward(request))
            return Reply(502)
        if request.method == "GET" and "/uploads/" in request.path and tells_position:
            return Reply(204, headers={name: lost[0].headers[name] for name in ("Range", "Location")})
        return registry.forward(request)

    with serving(cutting) as front:
        send(front, data)
    if tells_position or start == 10 * CHUNK:
        assert sum(bodies(front)) == len(data)


@pytest.mark.parametrize("record", ["kept", "damaged", "forgotten by the registry"])
def test_the_next_push_continues_an_upload_that_failed(record, registry, send, data, home):
    down = True

    def failing(request):
        return Reply(503) if down and start_of(request) >= 6 * CHUNK else registry.forward(request)

    with serving(failing) as front:
        with pytest.raises(NetworkError, match=r"stopped at 384.* of 640.*503.*push again to continue.*10 minutes"):
            send(front, data)
        (file,) = (home.cache / "uploads").iterdir()
        if record == "damaged":
            file.write_text('{"offset": "many"}')
        elif record != "kept":
            saved = json.loads(file.read_text())
            file.write_text(json.dumps(saved | {"url": saved["url"].replace("/uploads/", "/uploads/0")}))
        down = False
        front.requests.clear()
        send(front, data)
    assert (sum(bodies(front)) == len(data) - 6 * CHUNK) == (record == "kept")
    assert not file.exists()


def test_an_error_names_the_limit_that_was_met(registry, send, data):
    def limited(request):
        if start_of(request) >= 8 * CHUNK:
            return refusal(413, "blob upload invalid", {"limit": "512 KiB for a layer"})
        return registry.forward(request)

    with serving(limited) as front, pytest.raises(NetworkError, match=r"rootfs.erofs stopped at 512.*512 KiB for a"):
        send(front, data)
    assert sum(bodies(front)) == 9 * CHUNK

    page = Reply(413, b"<html>", {"Content-Type": "text/html"})
    with (
        serving(lambda request: page if request.body else registry.forward(request)) as front,
        pytest.raises(NetworkError, match=r"413: that is over its size limit, even for a request of 4"),
    ):
        send(front, data)


@pytest.mark.parametrize(
    ("body", "content_type", "said"),
    [
        (b'{"errors": [{"message": "denied", "detail": "over\\nquota"}, {"code": "B"}]}', "", "denied (over quota); B"),
        (b'{"errors": [{"message": "same", "detail": "same"}]}', "", "same"),
        (b"at most 2 GB\n", "text/plain; charset=utf-8", "at most 2 GB"),
        (b'{"errors": [7]}', "", ""),
        (b"[" * 100_000, "", ""),
    ],
    ids=range(5),
)
def test_a_registrys_explanation_is_kept(body, content_type, said):
    assert explanation(body, content_type) == said
