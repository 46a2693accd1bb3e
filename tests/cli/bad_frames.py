"""Sends bad DPDK frames from the kernel's side of a veth:  bad_frames.py INTERFACE

It prints a line when it listens, and another when it has captured a data frame to 10.7.0.2 and
checked the frame's checksums. After a line on standard input, it sends damaged copies of the frame.
"""

import socket
import struct
import sys

ETH_P_ALL = 3
COUNTS = {"runt": 3, "corrupt": 2, "stale": 5, "foreign": 6, "duplicate": 7}

# Offsets in a frame: Ethernet, IPv4 and UDP, and then the header of net-dpdk/frame.h.
IP_HEADER, IP_TO_LAST_BYTE = slice(14, 34), 33
UDP_TO_PORT_LAST_BYTE, UDP_CHECKSUM = 37, slice(40, 42)
KIND, IN_KEY, IN_PAYLOAD = 57, 50, 200
KIND_DATA = 0


def ones_complement_sum(data: bytearray) -> int:
    return int(sum(struct.unpack(f"!{len(data) // 2}H", data))) % 0xFFFF


def with_bit_flipped(frame: bytearray, offset: int) -> bytearray:
    copy = bytearray(frame)
    copy[offset] ^= 1
    return copy


def capture(wire: socket.socket) -> bytearray:
    while True:
        frame = bytearray(wire.recv(9000))
        if len(frame) > 1400 and frame[KIND] == KIND_DATA and frame[IP_TO_LAST_BYTE] == 2:
            return frame


def main() -> None:
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    wire.bind((sys.argv[1], ETH_P_ALL))
    print("listening", flush=True)
    frame = capture(wire)
    assert ones_complement_sum(frame[IP_HEADER]) == 0 and frame[UDP_CHECKSUM] == bytes(2)
    print("captured", flush=True)
    input()
    copies = {
        "runt": frame[:500],
        "corrupt": with_bit_flipped(frame, IN_PAYLOAD),
        "stale": with_bit_flipped(frame, IN_KEY),
        "foreign": with_bit_flipped(frame, UDP_TO_PORT_LAST_BYTE),
        "duplicate": frame,
    }
    for kind, count in COUNTS.items():
        for _ in range(count):
            wire.send(copies[kind])


if __name__ == "__main__":
    main()
