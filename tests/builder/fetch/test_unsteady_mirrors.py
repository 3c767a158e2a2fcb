"""Downloads from mirrors that ask for a wait or that drop connections, and the progress that is reported."""

import hashlib
import logging
import random
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from support.servers.mirrors import UnsteadyMirror
from support.servers.registry import Reply

from envbuild import EnvbuildError
from envbuild_builder.ecosystems.debian.entries import DebianArtifact
from envbuild_builder.fetch import transfer
from envbuild_builder.fetch.downloads import downloads_folder
from envbuild_builder.fetch.fetcher import Fetcher, fetch_all
from envbuild_core import limits
from envbuild_core.net.endpoints import Endpoint

pytestmark = pytest.mark.slow

CONTENT = random.Random(0).randbytes(1000)
HASHES = {"sha256": hashlib.sha256(CONTENT).hexdigest()}


class Clock:
    """Stands in for the client's clock and for the event that it waits on, so that a wait takes no time."""

    def __init__(self):
        self.now = 1000.0

    def wait(self, seconds):
        self.now += seconds

    def is_set(self):
        return False

    def set(self):
        pass


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(transfer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(transfer, "threading", SimpleNamespace(Event=lambda: clock))
    return clock


@pytest.fixture
def mirror(no_user_mirrors, clock):
    with UnsteadyMirror().running() as mirror:
        mirror.files["/file"] = CONTENT
        yield mirror


@pytest.fixture
def download(home, clock):
    with Fetcher(home) as fetcher:

        def download(*mirrors, hashes=HASHES):
            sources = [Endpoint.parse(f"{mirror.url}/file") for mirror in mirrors]
            return fetcher.client.first("file", sources, lambda source: fetcher.take(source, hashes)).path.read_bytes()

        yield download


def busy(wait, status=429):
    return Reply(status, headers={"Retry-After": wait})


def ranges(mirror):
    return [request.headers["Range"] for request in mirror.server.requests]


def test_a_wait_that_a_mirror_asks_for_is_kept_and_uses_up_no_attempt(mirror, download, clock, caplog):
    caplog.set_level(logging.INFO, "envbuild")
    mirror.script = [busy("30"), busy("20", 503)] * 3
    assert download(mirror) == CONTENT
    assert (clock.now, len(mirror.server.requests)) == (1150, 7)
    assert caplog.messages == [f"{mirror.server.address} is busy, and asks for a wait of 30 s"]


@pytest.mark.parametrize(
    ("header", "wait"), [(formatdate(2_000_000_090, usegmt=True), 90), ("soon", 0.5), ("-5", 0.5), ("0", 0.5)]
)
def test_a_wait_may_be_a_date_and_an_invalid_one_gets_the_usual_pause(
    mirror, download, clock, monkeypatch, header, wait
):
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(time=lambda: 2_000_000_000))
    mirror.script = [busy(header)]
    assert download(mirror) == CONTENT
    assert clock.now == 1000 + wait


@pytest.mark.parametrize(("wait", "requests"), [("3600", 1), ("100", 4)])
def test_waits_over_the_limit_are_an_error_that_names_it(mirror, download, clock, wait, requests):
    mirror.script = [busy(wait)] * 10
    with pytest.raises(EnvbuildError, match=r"asks for a wait of .* at most 300 s in all.*run this again later"):
        download(mirror)
    assert len(mirror.server.requests) == requests
    assert clock.now <= 1000 + limits.MAX_RETRY_AFTER_SECONDS


def test_a_busy_mirror_is_left_alone_by_later_downloads_while_another_serves_them(mirror, download, clock):
    with UnsteadyMirror().running() as first:
        first.files, first.script = mirror.files, [busy("60")]
        assert download(first, mirror) == download(first, mirror) == CONTENT
        assert (clock.now, len(first.server.requests)) == (1000, 1)
        assert download(first) == CONTENT
        assert (clock.now, len(first.server.requests)) == (1060, 2)


@pytest.mark.parametrize("hashes", [HASHES, {}])
def test_a_transfer_continues_where_it_broke_off(mirror, download, hashes):
    mirror.cut_at = 150
    assert download(mirror, hashes=hashes) == CONTENT
    assert ranges(mirror) == [None, *(f"bytes={start}-" for start in range(150, 1000, 150))]


def test_what_has_arrived_is_kept_through_a_failure_and_a_wait(mirror, download):
    mirror.cut_at, mirror.script = 600, [None, Reply(502), busy("10")]
    assert download(mirror) == CONTENT
    assert ranges(mirror) == [None, *["bytes=600-"] * 3]


@pytest.mark.parametrize(
    "answer",
    [
        Reply(200, CONTENT),
        Reply(416),
        Reply(206, CONTENT[500:], {"Content-Range": "bytes 500-999/1000"}),
        Reply(206, bytes(400), {"Content-Range": "bytes 600-999/1000"}),
    ],
    ids=["ignored", "refused", "another range", "other bytes"],
)
def test_a_rest_that_does_not_fit_starts_the_download_again(mirror, download, answer):
    mirror.script = [Reply(200, CONTENT, cut_at=600), answer]
    assert download(mirror) == CONTENT
    assert ranges(mirror) == [None, "bytes=600-", None]


def test_the_hash_covers_the_part_from_before_the_break(mirror, download, home):
    mirror.script = [Reply(200, bytes(1000), cut_at=600), None] * 4
    with pytest.raises(EnvbuildError, match="wrong hash"):
        download(mirror)
    assert list(downloads_folder(home).iterdir()) == []


@pytest.mark.parametrize("headers", [{"ETag": '"older"'}, {"ETag": 'W/"weak"'}, {}])
def test_two_versions_of_a_file_with_no_known_hash_are_never_joined(mirror, download, headers):
    mirror.script = [Reply(200, bytes(1000), headers, cut_at=600)]
    assert download(mirror, hashes={}) == CONTENT


def test_a_mirror_that_only_trickles_is_given_up(mirror, download, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_RESUMES", 2)
    mirror.cut_at = 1
    with pytest.raises(EnvbuildError, match="the transfer broke off"):
        download(mirror)
    assert ranges(mirror) == [None, "bytes=1-", "bytes=2-"] * 4


def package(content, date=None):
    sha256 = hashlib.sha256(content).hexdigest()
    file = {"registry": "debian", "path": f"pool/{len(content)}.deb", "size": len(content), "sha256": sha256}
    return DebianArtifact(name="hello", version="1", source="hello", source_version="1", snapshot_date=date, **file)


def test_progress_counts_files_and_bytes_and_takes_back_those_of_a_failed_attempt(mirror, home, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "envbuild")
    monkeypatch.setenv("ENVBUILD_MIRROR_DEBIAN", mirror.url)
    mirror.files = {"/pool/300.deb": CONTENT[:300], "/pool/500.deb": CONTENT[:500]}
    mirror.ranges, mirror.script = False, [Reply(200, CONTENT[:300], cut_at=200)]
    fetch_all(map(package, mirror.files.values()), home)
    details = [record.message for record in caplog.records if getattr(record, "phase", "") == "detail"]
    assert details[1].startswith("0 of 2 files, ")
    assert details[-1] == "2 of 2 files, 800 B of 800 B"


@pytest.fixture
def snapshots(mirror, monkeypatch):
    """The mirror as a snapshot archive, and as a Debian mirror that has dropped everything."""
    monkeypatch.setenv("ENVBUILD_MIRROR_DEBIAN", f"{mirror.url}/debian")
    monkeypatch.setenv("ENVBUILD_MIRROR_DEBIAN_SNAPSHOT", f"{mirror.url}/archive")
    return lambda: [each.path.split("/")[3] for each in mirror.server.requests if each.path.startswith("/archive")]


def test_a_file_that_was_imported_after_its_index_was_signed_is_found_at_a_later_date(mirror, snapshots, home):
    mirror.files["/archive/debian/20260201T200000Z/pool/1000.deb"] = CONTENT
    (path,) = fetch_all([package(CONTENT, "20260131T200000Z")], home).values()
    assert path.read_bytes() == CONTENT
    assert snapshots() == ["20260131T200000Z", "20260201T020000Z", "20260201T200000Z"]


def test_a_file_at_no_date_says_how_to_move_on_and_an_archive_that_is_down_is_asked_for_one(mirror, snapshots, home):
    with pytest.raises(EnvbuildError, match="--upgrade-package hello"):
        fetch_all([package(CONTENT, "20260131T200000Z")], home)
    assert snapshots()[-1] == "20260207T200000Z"
    mirror.server.requests.clear()
    mirror.status = 503
    with pytest.raises(EnvbuildError, match="503"):
        fetch_all([package(CONTENT, "20260131T200000Z")], home)
    assert set(snapshots()) == {"20260131T200000Z"}
