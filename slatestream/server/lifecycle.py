"""Starts and stops a server: its store, its worker, its HTTP API and its reports."""

import asyncio
import gc
import os
import secrets
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from slatestream.engine.recommender import Recommender
from slatestream.errors import SlatestreamError
from slatestream.logger import configure_logging, logger
from slatestream.server.embedded import EmbeddedWorker
from slatestream.server.extension import Extension
from slatestream.server.http.app import build_app
from slatestream.server.http.listener import bind_socket, serve_http
from slatestream.server.kafka_worker import KafkaWorker
from slatestream.server.observer import suppress_hook_errors
from slatestream.server.reports import Report
from slatestream.server.service import Service
from slatestream.server.settings import ServerSettings
from slatestream.server.tasks import BackgroundTasks
from slatestream.state.backends.base import CheckpointStore
from slatestream.state.backends.directory import DirectoryStore
lazy from slatestream.state.backends.redis import RedisStore


class Server(Service):
    """A server that runs on Kafka if `kafka.brokers` is set, and embedded otherwise.

    `recommender` is the engine to start from when the state holds none.
    """

    def __init__(
        self,
        settings: ServerSettings,
        extension: Extension | None = None,
        recommender: Recommender | None = None,
    ) -> None:
        settings.validate_for_serving()
        super().__init__(settings)
        self.extension = extension or Extension()
        self._initial_recommender = recommender
        self._tasks = BackgroundTasks(self._stop_on_error)
        self._failure: BaseException | None = None

    def run(self, main: Callable[[Self], Coroutine[Any, Any, None]] | None = None) -> None:
        """Serve until SIGTERM or SIGINT. `main` runs concurrently once it listens."""

        async def serve_until_stopped() -> None:
            for signal_number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(signal_number, self.stop)
            async with self.serve():
                gc.set_threshold(20_000)  # reference counting frees the fetched records
                if main:
                    self._tasks.create_task(main(self))
                # Loading torch takes seconds, and slates do not need it.
                await asyncio.to_thread(self.recommender.warm_up)
                gc.freeze()  # or each full collection would traverse torch's objects
                await self.stopping.wait()

        configure_logging(self.settings.log_level)
        sys.setswitchinterval(0.001)  # a checkpoint's thread must not block requests for long
        # Not uvloop: it raises on a write to a dropped connection, which kills aiokafka's tasks.
        asyncio.run(serve_until_stopped())

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[Self]:
        """Serve until the block exits, and then write a checkpoint."""
        settings = self.settings
        name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        async with AsyncExitStack() as stack:
            store = stack.enter_context(closing(self._open_store(name)))
            server_socket = stack.enter_context(bind_socket(settings.host, settings.port))
            worker_type = KafkaWorker if settings.kafka.brokers else EmbeddedWorker
            self.worker = worker = worker_type(
                name, settings, store, self.extension, self._stop_on_error
            )
            stack.push_async_callback(worker.close)
            await worker.connect()
            await worker.load_model(self._initial_recommender)
            await worker.start()
            stack.push_async_callback(self._shut_down_worker)
            with suppress_hook_errors("start"):
                await self.extension.start(self)
            self.report = worker.build_report()
            self.url = await stack.enter_async_context(
                serve_http(build_app(self, self.extension), server_socket)
            )
            stack.push_async_callback(self._tasks.cancel_and_wait)
            stack.callback(self.stop)
            self._tasks.run_periodically(settings.report_interval, self._update_report)
            self._tasks.run_periodically(settings.report_interval, self._exchange_reports)
            self._tasks.run_periodically(
                settings.report_interval, lambda: worker.publish_report(self.report)
            )
            logger.info("serving", url=self.url, worker=name, events=self.report.events)
            yield self
        if self._failure:
            raise SlatestreamError(f"the server stopped on an error: {self._failure}")
        logger.info("stopped")

    def _open_store(self, worker: str) -> CheckpointStore:
        settings = self.settings
        if settings.uses_redis:
            return RedisStore(settings.state, settings.kafka.group, worker, settings.failover)
        return DirectoryStore(Path(settings.state))

    async def _update_report(self) -> None:
        with suppress_hook_errors("before_report"):
            await self.extension.before_report()
        self.report = self.worker.build_report()
        with suppress_hook_errors("on_report"):
            await self.extension.on_report(self.report)

    async def _exchange_reports(self) -> None:
        with self.worker.health.tolerate_outage("reports"):
            own_report = msgspec.json.encode(self.report)
            peer_reports = await asyncio.to_thread(self.worker.store.exchange_reports, own_report)
            with suppress(msgspec.DecodeError):  # from another release, during an upgrade
                self._peer_reports = [
                    msgspec.json.decode(report, type=Report) for report in peer_reports
                ]

    async def _shut_down_worker(self) -> None:
        # After a crash the engine may hold part of a batch, so it must not be checkpointed.
        if not self._failure:
            await self.worker.shut_down()

    def _stop_on_error(self, error: BaseException) -> None:
        logger.error("stopping on an error", exc_info=error)
        self._failure = self._failure or error
        self.worker.tasks.cancel_all()
        self.stop()
