"""A conversation that was recorded between version 1 of the host and version 1 of the guest agent."""

import json
from pathlib import Path

from support.fake_guest import FakeGuest

from envbuild_runtime.agent.process import Process
from envbuild_runtime.guest.root import wire

RECORDED = [json.loads(line) for line in (Path(__file__).parent / "1/guest-protocol.jsonl").read_text().splitlines()]


def frames(side, numbers):
    """The recorded frames that one side sent with one of `numbers`, as kind, number and payload."""
    found = [
        (*wire.HEADER.unpack(bytes.fromhex(each["header"]))[:2], each["payload"].encode())
        for each in RECORDED
        if each["from"] == side
    ]
    return [frame for frame in found if frame[1] in numbers]


def answer(guest, numbers):
    for kind, number, payload in frames("guest", numbers):
        guest.send(wire.HEADER.pack(kind, number, len(payload)) + payload)


def test_a_command_is_asked_for_and_understood_as_in_version_1():
    with FakeGuest(greets=True) as guest:
        answer(guest, [wire.GREETING])
        assert guest.channel.greeting(60)["protocol"] == 1
        while guest.channel.number() < 7:  # The recording used these numbers to set the guest up.
            pass
        process = Process(guest.channel, ["/bin/cat"], env={"A": "b"}, cwd="/")
        process.stdin.write(b"hello")
        process.stdin.close()
        expected = frames("host", range(8, 12))
        assert len(expected) == 3
        assert [guest.next_frame() for _ in expected] == expected
        answer(guest, range(8, 12))
        assert (process.communicate(), process.wait()) == ((b"hello", b""), 0)
