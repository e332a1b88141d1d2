"""The merging of workers' reports."""

import pytest
from msgspec.structs import replace

from slatestream.dashboard.workers import merge_metrics
from slatestream.server.reports import Percentiles, Report


def test_quality_is_the_learners_and_the_other_metrics_are_pooled():
    learner = Report(
        worker="b", role="learner", time=0, status="ok", problems=[], events=9,
        events_per_second=100, slates=0, slates_per_second=10, lag={"t/0": 5, "t/1": 0},
        latency={"request": Percentiles(1, 2, 9)}, partitions=[0], checkpoint_age=1, memory=3,
        rejected=0, refused=0, rejections=[], figures={"ndcg_lead": 0.1, "gini": 0.2},
    )  # fmt: skip
    replica = replace(
        learner, worker="a", role="replica", events_per_second=90, slates_per_second=30,
        lag={"t/0": 1, "t/1": 7}, latency={"request": Percentiles(2, 3, 4)}, figures={"gini": 0.6},
    )  # fmt: skip
    assert merge_metrics([replica, learner]) == pytest.approx(
        {
            "ndcg_lead": 0.1,
            "gini": 0.5,
            "events_per_second": 100,
            "slates_per_second": 40,
            "checkpoint_age": 1,
            "memory": 6,
            "lag": 12,
            'request_latency{percentile="p50"}': 2,
            'request_latency{percentile="p95"}': 3,
            'request_latency{percentile="p99"}': 9,
        }
    )
