"""Background tasks whose failure stops the server."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any


class BackgroundTasks:
    """Calls `on_crash` with the exception of any task that fails."""

    def __init__(self, on_crash: Callable[[BaseException], None]) -> None:
        self._on_crash = on_crash
        self._tasks: set[asyncio.Task[None]] = set()

    def create_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that runs `coroutine`."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def run_periodically(self, interval: float, callback: Callable[[], Awaitable[None]]) -> None:
        """Await `callback` repeatedly, and sleep for `interval` seconds before each call."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(interval)
                await callback()

        self.create_task(repeat())

    def cancel_all(self) -> None:
        """Cancel every task, without waiting."""
        for task in self._tasks:
            task.cancel()

    async def cancel_and_wait(self) -> None:
        """Cancel every task, and wait until all have exited."""
        self.cancel_all()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_crash(error)
