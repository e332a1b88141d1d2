"""Faust agents that receive batches through in-memory channels.

Faust's own consumer costs far more for each record than learning does, and commits offsets
ahead of our checkpoint. So it is disabled, as is Faust's web server, and a source fetches
records with aiokafka, the client that Faust uses.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import faust
from faust.app.base import BootStrategy
from mode import ServiceT

from slatestream.errors import UnavailableError

type Agent[T] = Callable[[T], Awaitable[None]]


class _AgentsOnly(BootStrategy):
    def server(self) -> Iterable[ServiceT]:
        return self.agents()


class _App(faust.App):
    BootStrategy = _AgentsOnly
    logger = logging.getLogger("faust.app")

    async def on_first_start(self) -> None:
        """Create no data directory: there are no Faust tables."""

    async def on_started(self) -> None:
        """Resume the channels at once, since there is no table recovery to wait for."""
        self.flow_control.resume()

    async def on_stop(self) -> None:
        """Flush nothing: Faust's consumer and producer never started."""


class AgentApp:
    """A Faust app. Add its agents before `start`."""

    def __init__(
        self,
        track_progress: Callable[[str], AbstractContextManager[None]],
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self._track_progress, self._on_crash = track_progress, on_crash
        self._app = _App("slatestream", web_enabled=False, loop=asyncio.get_running_loop())

    def add_agent[T](self, name: str, handler: Agent[T]) -> Agent[T]:
        """Add an agent, and return a function that sends it a value and waits until it is handled.

        That function raises the agent's `UnavailableError`. A value is dropped if its sender is
        cancelled before the agent receives it.
        """
        channel = self._app.channel(maxsize=8)
        component = f"the {name} agent"

        async def run_agent(stream: Any) -> None:
            async for value, completion in stream:
                outage = None
                try:
                    if not completion.cancelled():
                        await handler(value)
                except UnavailableError as error:
                    outage = error
                except Exception as error:
                    # Faust would restart the agent, and continue from partially applied state.
                    self._on_crash(error)
                    await asyncio.Future()
                if not completion.cancelled():
                    completion.set_exception(outage) if outage else completion.set_result(None)

        async def send_value(value: T) -> None:
            completion = asyncio.get_running_loop().create_future()
            with self._track_progress(component):
                try:
                    await channel.send(value=(value, completion))
                    await completion
                finally:
                    completion.cancel()

        self._app.agent(channel, name=name)(run_agent)
        return send_value

    async def start(self) -> None:
        """Start the agents."""
        await self._app.start()

    async def stop(self) -> None:
        """Stop the agents."""
        await self._app.stop()
