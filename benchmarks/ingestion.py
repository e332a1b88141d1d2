"""The join and the retry window at high rates, in event time.

python -m benchmarks.ingestion join       # 500 slates a second for an hour
python -m benchmarks.ingestion retries    # 1,000 events with ids a second for two hours
"""

from time import process_time

import numpy as np
import psutil
from cyclopts import App

from slatestream import Recommender
from slatestream.cli.output import print_tables
from slatestream.events import Click, Impression
from slatestream.simulators.tables import ReportTable

USER_COUNT, ITEM_COUNT, SLATE_SIZE, CLICK_RATE, MAX_CLICK_DELAY = 20_000, 100, 10, 0.3, 1_500
REPORT_SECONDS = 300

app = App(help=__doc__)


def get_memory_text() -> str:
    return f"{psutil.Process().memory_info().rss / 1e6:,.0f}"


@app.command
def join(rate: int = 500, seconds: int = 3_600) -> None:
    """Compare the engine's counts with the true ones, and show what the click ranker learns."""
    rng, recommender = np.random.default_rng(0), Recommender(effort=0.05)
    clicks_by_second: list[list[Click]] = [[] for _ in range(seconds + MAX_CLICK_DELAY)]
    rows, click_count, previous = [], 0, np.zeros(2)
    for second in range(seconds):
        impressions = []
        for number, user in enumerate(rng.integers(USER_COUNT, size=rate).tolist()):
            items = [f"i{n}" for n in rng.permutation(ITEM_COUNT)[:SLATE_SIZE].tolist()]
            fields = {"user": f"u{user}", "slate": f"{second}-{number}"}
            impressions.append(Impression(**fields, items=items, time=second))
            if rng.random() < CLICK_RATE:
                time = second + int(rng.integers(MAX_CLICK_DELAY))
                item = items[rng.integers(SLATE_SIZE)]
                clicks_by_second[time].append(Click(**fields, item=item, time=time))
        recommender.learn([*impressions, *clicks_by_second[second]])
        click_count += len(clicks_by_second[second])
        clicks_by_second[second] = []
        if (second + 1) % REPORT_SECONDS == 0:
            stats = recommender.stats()
            totals = np.sum([(b.count, b.observed) for b in stats.click_calibration], axis=0)
            (example_count, positive_count), previous = totals - previous, totals
            rows.append(
                [
                    f"{(second + 1) // 60}",
                    f"{(second + 1) * rate * SLATE_SIZE - sum(stats.shown_by_position):,}",
                    f"{click_count - sum(stats.clicked_by_position):,}",
                    f"{example_count:,.0f}",
                    f"{positive_count / example_count:.4f}" if example_count else "-",
                    get_memory_text(),
                ]
            )
    columns = ["Minute", "Shown, uncounted", "Clicks, uncounted", "Examples", "Click rate", "MB"]
    note = f"The true click rate is {CLICK_RATE / SLATE_SIZE:.4f}."
    print_tables("", [ReportTable("The join", columns, rows, note)])


@app.command
def retries(rate: int = 1_000, seconds: int = 7_200) -> None:
    """Send each second's events again an hour later."""

    def make_clicks(second: int) -> list[Click]:
        numbers = range(second * rate, (second + 1) * rate)
        return [
            Click(user=f"u{n % 99_991}", item=f"i{n % 7}", id=str(n), time=second) for n in numbers
        ]

    recommender, rows, applied_count = Recommender(effort=0.01), [], 0
    started = process_time()
    for second in range(seconds):
        recommender.learn(make_clicks(second))
        if second >= 3_600:
            applied_count += recommender.learn(make_clicks(second - 3_600))
        if (second + 1) % (4 * REPORT_SECONDS) == 0:
            dropped_count = recommender.stats().dropped["retry"]
            counts = (f"{dropped_count:,}", f"{applied_count:,}", get_memory_text())
            rows.append([f"{(second + 1) // 60}", *counts, f"{process_time() - started:.0f}"])
    columns = ["Minute", "Retries dropped", "Applied again", "MB", "CPU seconds"]
    print_tables("", [ReportTable("Retries after an hour", columns, rows, "")])


if __name__ == "__main__":
    app()
