"""A Faust agent with the default settings that only counts. live.py runs it, and reads its rate."""

import asyncio
import os
import sys
import tempfile
import time

import faust


async def main(group: str, broker: str, topic: str, seconds: float) -> None:
    app = faust.App(
        group, broker=f"kafka://{broker}", web_enabled=False, datadir=tempfile.gettempdir()
    )

    @app.agent(app.topic(topic))
    async def count(stream):
        async for number, _ in stream.enumerate():
            if number == 0:
                started = time.perf_counter()
            elif number % 1_000 == 0 and (elapsed := time.perf_counter() - started) > seconds:
                print(number / elapsed, flush=True)
                os._exit(0)

    await app.start()
    await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:4], float(sys.argv[4])))
