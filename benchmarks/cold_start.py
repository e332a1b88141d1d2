"""Measures the lift of titles over categories alone, on items with fewer than five earlier events.

    python -m benchmarks.cold_start data/movietweetings-100k data/ml-latest-small

It needs the `text` extra, and downloads the text model once. Replay announces an item with its
first event, so that event is a miss with titles and without.
"""

from functools import partial

import cyclopts

from slatestream.cli.output import print_tables
from slatestream.simulators import replay
from slatestream.simulators.model import engine
from slatestream.simulators.tables import ReportTable, format_metric


def main(
    *paths: str, text_model: str = "sentence-transformers/all-MiniLM-L6-v2", seed: int = 0
) -> None:
    """Replay each log with default settings, with the text model and without."""
    factories = {"categories": engine, "with titles": partial(engine, text_model=text_model)}
    for path in paths:
        result = replay(path, factories, settings={"seed": seed}, max_slates=None)
        hit_rates = {name: result.models[name].new_items.get("hit@10") for name in factories}
        rows = [
            [
                name,
                format_metric(hit_rates[name]),
                format_metric(result.models[name].accuracy["ndcg@10"]),
            ]
            for name in factories
        ]
        without_titles, with_titles = hit_rates.values()
        lift = ""
        if without_titles and without_titles.value:
            lift = f"Lift: {with_titles.value / without_titles.value - 1:+.1%}."
        title = f"{result.scored_by_group['new_items']:,} scored events on new items"
        columns = ["items start from", "hit@10, new items", "ndcg@10, all items"]
        print_tables(path, [ReportTable(title, columns, rows, lift)])


if __name__ == "__main__":
    cyclopts.run(main)
