"""The protocol between the host and the agent, which both sides import.

A frame is a header (kind, number, length) and a payload. The agent speaks first, with a REPLY numbered 0 that holds
its `protocol` version; that much stays the same in every version. From then on it only answers:

- A CALL is a JSON object with an `op`. It gets exactly one REPLY of the same number, an object that has `error` if
  the call failed. A call may take as long as a command does, and replies come in any order.
- A call may open streams, which the host numbers. A stream runs one way. Its sender sends DATA and at last EOF, and
  may be at most the call's `window` bytes ahead of the CREDIT that the receiver has returned. A receiver sends STOP
  when it wants no more. The agent ends each stream that it sends with EOF and each that it receives with STOP.
"""

import struct

VERSION = 1

HEADER = struct.Struct("<BQI")
COUNT = struct.Struct("<I")
CALL, REPLY, DATA, EOF, CREDIT, STOP = range(1, 7)
GREETING = 0

MAX_DATA_BYTES = 256 << 10
