"""Shows that a power cut of a whole NATS 2.15 cluster can leave a stream without a leader for good.

Usage: nats_power_cut.py [NATS_SERVER] [--keep-unsynced]

It needs only Python and nats-server. The cut is a SIGKILL, after which the one block that NATS has not synced is
emptied, as a file system would leave it. With --keep-unsynced that block stays, and the stream recovers.
The exit code is 1 if the stream stays without a leader.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CLIENT_PORTS = [14221, 14222, 14223]
ROUTE_PORTS = [16221, 16222, 16223]


def start(server: str, folder: Path) -> list[subprocess.Popen[bytes]]:
    """Starts three nodes that sync every write."""
    routes = [f"nats://127.0.0.1:{port}" for port in ROUTE_PORTS]
    nodes = []
    for node, (client, route) in enumerate(zip(CLIENT_PORTS, ROUTE_PORTS, strict=True)):
        config = folder / f"{node}.conf"
        config.write_text(
            f'server_name: n{node}, listen: "127.0.0.1:{client}", log_file: "{folder}/{node}.log"\n'
            f'jetstream {{store_dir: "{folder}/{node}", sync_interval: always}}\n'
            f'cluster {{name: c, listen: "127.0.0.1:{route}", routes: {json.dumps(routes)}}}\n'
        )
        nodes.append(subprocess.Popen([server, "-c", config]))
    return nodes


def kill(nodes: list[subprocess.Popen[bytes]]) -> None:
    """Kills the nodes, so that none takes a last snapshot."""
    for node in nodes:
        node.kill()
    for node in nodes:
        node.wait()


def request(subject: str, payload: bytes) -> Any:
    """Repeats a request until it succeeds. Raises TimeoutError after a minute."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            with socket.create_connection(
                ("127.0.0.1", CLIENT_PORTS[0]), timeout=3
            ) as connection:
                head = f'CONNECT {{"verbose":false}}\r\nSUB r 1\r\nPUB {subject} r {len(payload)}\r\n'
                connection.sendall(head.encode() + payload + b"\r\n")
                lines = connection.makefile("rb")
                answer = json.loads(
                    next(line for line in lines if line.startswith(b"{"))
                )
                if "error" not in answer:
                    return answer
        except (OSError, StopIteration):
            pass
        time.sleep(0.5)
    raise TimeoutError(subject)


def reproduce(server: str, folder: Path, keeps_unsynced: bool) -> int:
    """Takes the steps, and returns the exit code."""
    nodes = start(server, folder)
    try:
        request(
            "$JS.API.STREAM.CREATE.S",
            b'{"name": "S", "subjects": ["s"], "num_replicas": 3}',
        )
        # 8 MiB in the Raft log make each node sync the stream and take a snapshot.
        while len(
            list(folder.glob("*/jetstream/$SYS/_js_/S-*/snapshots/snap.*"))
        ) < len(nodes):
            request("s", os.urandom(500_000))
            time.sleep(0.1)
        # NATS deletes the emptied blocks, and writes the last sequence into a new one that it does not sync.
        last = request("$JS.API.STREAM.INFO.S", b"")["state"]["last_seq"]
        for sequence in range(1, last + 1):
            request(
                "$JS.API.STREAM.MSG.DELETE.S",
                json.dumps({"seq": sequence, "no_erase": True}).encode(),
            )
        time.sleep(1)

        kill(nodes)
        if not keeps_unsynced:
            for block in folder.glob("*/jetstream/$G/streams/S/msgs/*.blk"):
                print(
                    f"emptying {block.relative_to(folder)}, which had {block.stat().st_size} bytes"
                )
                block.write_bytes(b"")

        nodes = start(server, folder)
        try:
            print("the stream has recovered:", request("s", b"after"))
        except TimeoutError:
            print(
                "the stream has had no leader for a minute:",
                (folder / "0.log").read_text().splitlines()[-1],
            )
            return 1
        return 0
    finally:
        kill(nodes)


if __name__ == "__main__":
    programs = [argument for argument in sys.argv[1:] if argument != "--keep-unsynced"]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(
            reproduce(
                programs[0] if programs else "nats-server",
                Path(scratch),
                "--keep-unsynced" in sys.argv,
            )
        )
