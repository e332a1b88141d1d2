"""Time and memory to read and order a large CSV.

    python benchmarks/reading.py [--rows 25000000] [--form movielens|export|impressions]

The file is generated in random time order, and read by a fresh process. `movielens` has the
columns of MovieLens 25M; `export` has quoted UUIDs, ISO 8601 times and an event type;
`impressions` has a position and a click label, for slates of five items.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import polars as pl

USERS, ITEMS, BATCH = 162_000, 59_000, 1_000_000
TYPES = pl.Series(["view"] * 8 + ["add_to_cart", "purchase"])


def write_log(path: Path, rows: int, form: str) -> None:
    rng = np.random.default_rng(0)
    uuids = pl.Series([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(USERS)])
    with path.open("wb") as file:
        for start in range(0, rows, BATCH):
            size = min(BATCH, rows - start)
            users = rng.integers(USERS, size=size)
            items = (ITEMS * rng.random(size) ** 4).astype(int)
            # About five rows share each second that is used, as people rate in bursts.
            times = 800_000_000 + rng.integers(rows // 5 + 1, size=size) * 150
            if form == "movielens":
                ratings = rng.integers(1, 11, size=size) / 2
                columns = {"userId": users, "movieId": items, "rating": ratings, "timestamp": times}
            elif form == "impressions":
                first_rows = np.arange(size) // 5 * 5
                columns = {"user_id": users[first_rows], "item_id": items, "ts": times[first_rows]}
                columns |= {"position": np.arange(size) % 5, "click": rng.binomial(1, 0.04, size)}
            else:
                columns = {
                    "customer_id": uuids.gather(users),
                    "sku": items,
                    "event": TYPES.gather(rng.integers(len(TYPES), size=size)),
                    "created_at": pl.from_epoch(pl.Series(times)).dt.strftime("%FT%TZ"),
                }
            quoting = "non_numeric" if form == "export" else "necessary"
            pl.DataFrame(columns).write_csv(file, include_header=not start, quote_style=quoting)


def measure(path: Path) -> dict[str, float]:
    from slatestream.logs import read_log

    started = time.perf_counter()
    log = read_log(path)
    seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_SELF)
    assert log.interactions["time"].is_sorted()
    started = time.process_time()
    events = sum(map(len, log.chunks(stop=100_000)))
    return {
        "interactions": len(log),
        "impressions": len(log.impressions),
        "file_gb": round(path.stat().st_size / 1e9, 2),
        "threads": pl.thread_pool_size(),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
        "events_per_cpu_second": round(events / (time.process_time() - started)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=25_000_000)
    parser.add_argument(
        "--form", choices=["movielens", "export", "impressions"], default="movielens"
    )
    parser.add_argument("--file", type=Path, help="measure this log instead of a generated one")
    arguments = parser.parse_args()
    if arguments.file:
        print(json.dumps(measure(arguments.file)))
        return
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.csv")
        write_log(path, arguments.rows, arguments.form)
        subprocess.run([sys.executable, __file__, "--file", path], check=True)


if __name__ == "__main__":
    main()
