"""The glossary, compared with the docs."""

import re
from pathlib import Path

from slatestream.dashboard import glossary


def test_the_manual_explains_every_gauge():
    manual = (Path(__file__).parents[2] / "docs" / "dashboard.md").read_text()
    gauges = {re.sub("_(low|high)$", "", name) for name in glossary.METRIC_DESCRIPTIONS}
    assert gauges - set(re.findall(r"`(\w+)", manual)) == set()
