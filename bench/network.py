"""Hosts in network namespaces of their own, on one switch, with every link held to a rate.

Needs root. Nothing here has a route to anything else.
"""

import contextlib
import ctypes
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness import BenchError, Command, output_of, require

CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Host:
    namespace: str
    number: int
    processes: list[subprocess.Popen[bytes]] = field(default_factory=list)

    @property
    def address(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def mac(self) -> str:
        return f"02:00:00:00:00:{self.number:02x}"

    def start(self, command: Command, log: Path, environment: Mapping[str, str] = {}) -> int:
        """Returns the id of a process that lives until `kill`, or until the network's end."""
        with log.open("ab") as output:
            process = subprocess.Popen(
                [require("nsenter"), f"--net=/run/netns/{self.namespace}", *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.processes.append(process)
        return process.pid

    def enter(self) -> None:
        """Moves the calling thread here."""
        with Path("/run/netns", self.namespace).open("rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise BenchError(
                    f"cannot enter {self.namespace}: {os.strerror(ctypes.get_errno())}"
                )

    def uploaded(self) -> int:
        """Bytes on the wire, so with headers, acknowledgements and retransmissions."""
        show = ["-netns", self.namespace, "-statistics", "-json", "qdisc", "show", "dev", "eth0"]
        return int(json.loads(output_of([require("tc"), *show]))[0]["bytes"])

    def unplug(self) -> None:
        """Ends the host as a power cut would: its peers are not told."""
        _batch("ip", self.namespace, ["link set eth0 down"])
        self.kill()

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def network(name: str, count: int, megabits: int | None) -> Iterator[list[Host]]:
    if os.geteuid() != 0:
        raise BenchError("network namespaces need root")
    switch = f"candor-bench-{os.getpid()}-{name}"
    hosts = [Host(f"{switch}-{number}", number) for number in range(1, count + 1)]
    with contextlib.ExitStack() as cleanup:
        for namespace in [switch, *(host.namespace for host in hosts)]:
            output_of([require("ip"), "netns", "add", namespace])
            cleanup.callback(output_of, [require("ip"), "netns", "delete", namespace])
        _batch("ip", switch, ["link add switch up type bridge"])
        # Where br_netfilter is loaded, even an empty firewall costs time for each packet.
        no_filter: Command = [require("sysctl"), "--ignore", "net.bridge.bridge-nf-call-iptables=0"]
        output_of([require("ip"), "netns", "exec", switch, *no_filter])
        for host in hosts:
            cleanup.callback(host.kill)
            _plug_in(host, switch, hosts, megabits)
        yield hosts


def _plug_in(host: Host, switch: str, hosts: list[Host], megabits: int | None) -> None:
    port, far_end = f"port{host.number}", f"eth0 address {host.mac} netns {host.namespace}"
    _batch("ip", switch, [f"link add {port} up master switch type veth peer name {far_end}"])
    settings = ["link set lo up", "link set eth0 addrgenmode none", "link set eth0 up"]
    settings.append(f"address add {host.address}/24 dev eth0")
    # All namespaces share one table for learned neighbours, which holds only 1,024.
    settings += [f"neighbour add {other.address} lladdr {other.mac} dev eth0" for other in hosts]
    _batch("ip", host.namespace, settings)
    if megabits is not None:
        limit = f"root tbf rate {megabits}mbit burst 32kb latency 50ms"
        _batch("tc", host.namespace, [f"qdisc add dev eth0 {limit}"])
        _batch("tc", switch, [f"qdisc add dev {port} {limit}"])


def _batch(program: str, namespace: str, lines: Iterable[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as script:
        script.write("".join(f"{line}\n" for line in lines))
        script.flush()
        output_of([require(program), "-netns", namespace, "-batch", script.name])
