"""Apache Kafka and Redis as child processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import pytest
import redis
import trustme
from cryptography.hazmat.primitives import serialization

from tests.services.obtain import KAFKA_JARS, find_redis

SASL_USER, SASL_PASSWORD = "tester", "test-only-5f1c9a"
FAST_START_JAVA_OPTIONS = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def find_free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server_socket.getsockname()[1] for server_socket in sockets]
    for server_socket in sockets:
        server_socket.close()
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require_program(problem: str | None) -> None:
    """Skip a test whose program is missing. In CI, fail it."""
    if problem:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


def wait_until[T](probe: Callable[[], T], description: str = "", timeout: float = 60) -> T:
    """Poll until `probe` returns a true value, and return it. Raises `TimeoutError`."""
    deadline, delay = time.monotonic() + timeout, 0.001
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {description or probe}")
        time.sleep(delay)
        delay = min(2 * delay, 0.03)
    return result


class Program:
    """A process that listens on `port`, with its output in a file."""

    port: int

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.process: subprocess.Popen[bytes] | None = None

    def build_command(self) -> list[str]:
        raise NotImplementedError

    def launch(self) -> None:
        with (self.directory / "output.log").open("ab") as output:
            self.process = subprocess.Popen(
                self.build_command(), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def start(self) -> Self:
        self.launch()
        return self.wait_until_ready()

    def wait_until_ready(self) -> Self:
        def check_ready() -> bool:
            assert self.process.poll() is None, f"the process exited:\n{self.read_output()[-4000:]}"
            return self.is_ready()

        wait_until(check_ready, type(self).__name__, timeout=300)
        return self

    def is_ready(self) -> bool:
        return is_listening(self.port)

    def read_output(self) -> str:
        return (self.directory / "output.log").read_text(errors="replace")

    def send_signal(self, signal_number: int) -> None:
        self.process.send_signal(signal_number)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self) -> int:
        """Send SIGTERM, and return the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.process.wait(120)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()


class Redis(Program):
    """Persists only on SAVE, so that a kill rolls it back."""

    def __init__(self, directory: Path, password: str | None = None) -> None:
        super().__init__(directory)
        [self.port] = find_free_ports(1)
        self._password = password
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=None)

    def build_command(self) -> list[str]:
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self.directory, "save": ""}
        options["requirepass"] = self._password or ""
        return [find_redis(), *(str(part) for k, v in options.items() for part in (f"--{k}", v))]

    def is_ready(self) -> bool:
        try:
            return super().is_ready() and self.client.ping()
        except redis.ConnectionError:
            return False


class Kafka(Program):
    """One KRaft node, with a plain listener and one that needs TLS and a password."""

    def __init__(self, directory: Path, java: Sequence[str] = FAST_START_JAVA_OPTIONS) -> None:
        super().__init__(directory)
        self.port, secure_port, controller_port = find_free_ports(3)
        self.address, self.secure_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{secure_port}"
        self.ca_file, self._properties = directory / "ca.pem", directory / "server.properties"
        log_option = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        self._java = [shutil.which("java"), *java, log_option, "-cp", f"{KAFKA_JARS}/*"]
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        identity = authority.issue_cert("127.0.0.1")
        (directory / "broker.pem").write_bytes(
            _encode_pkcs8(identity) + identity.cert_chain_pems[0].bytes()
        )
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        jaas_options = f'required user_{SASL_USER}="{SASL_PASSWORD}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "broker.pem",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule {jaas_options}"
            ),
            "log.dirs": directory / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 100,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.dedupe.buffer.size": 2**21,
        }
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def launch(self) -> None:
        if not (self.directory / "data").exists():
            storage_options = [
                "--cluster-id",
                "c2xhdGVzdHJlYW0tdGVzdA",
                "--config",
                self._properties,
            ]
            format_command = [*self._java, "kafka.tools.StorageTool", "format", *storage_options]
            subprocess.run(format_command, check=True, capture_output=True)
        super().launch()

    def build_command(self) -> list[str]:
        return [*self._java, "kafka.Kafka", str(self._properties)]

    def is_ready(self) -> bool:
        """The port opens before the broker serves requests, so send an ApiVersions request."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as probe:
                probe.sendall(bytes.fromhex("0000000a 0012 0000 00000001 ffff"))
                return bool(probe.recv(4))
        except OSError:
            return False


def _encode_pkcs8(identity: trustme.LeafCert) -> bytes:
    key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*formats, serialization.NoEncryption())
