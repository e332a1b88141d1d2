"""Clicks per slate over the latest impressions, in the engine's group and a control group.

Users click only what they are shown, so clicks on one model's slates cannot evaluate another's.
An unbiased comparison shows trending on random visits, under slate ids with `CONTROL_PREFIX`.
The engine's join decides which impression a click belongs to; this module only counts.
"""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

from slatestream.engine.results import Attribution
from slatestream.evaluation.metrics.intervals import estimate_mean, estimate_unpaired_difference
from slatestream.evaluation.online.series import MetricValues, expand_estimate
from slatestream.evaluation.protocol import BASELINE, ENGINE
from slatestream.events import Impression, digest_slate

CONTROL_PREFIX = "control"


class Hyperparameters(NamedTuple):
    window_size: int = 5_000
    """Impressions behind each metric."""
    min_group_size: int = 50
    """Impressions that each group needs before the two are compared."""


PARAMS = Hyperparameters()


class SampledSlates(NamedTuple):
    """The engine's slate and the baseline's, for a request that was sampled at `sample_rate`."""

    slates: list[list[str]]
    sample_rate: float


@dataclass(slots=True, eq=False)
class ImpressionRecord:
    """An impression, with hashes instead of its user id and slate id."""

    user_hash: int
    slate_digest: int
    time: float
    sequence_number: int
    is_control: bool
    sampled_slates: SampledSlates | None
    """The slates requested just before the impression, if it is in the sample."""
    click_count: int = 0


class ImpressionWindow:
    """A sliding window of impressions, with the clicks that the engine attributed to each."""

    def __init__(self) -> None:
        self.total_count = 0
        """Impressions ever added, which is the next one's `sequence_number`."""
        self.sampled_counts: Counter[int] = Counter()
        """Impressions in the window that have `sampled_slates`, by `hash(user)`."""
        self._records: deque[ImpressionRecord] = deque()
        # A slate id may be reused, so it takes the time too to identify an impression.
        self._record_by_identity: dict[tuple[int, int, float], ImpressionRecord] = {}
        self._latest_by_slate: dict[tuple[int, int], ImpressionRecord] = {}
        self._cached_metrics: MetricValues | None = None

    def add_impression(self, impression: Impression, sampled_slates: SampledSlates | None) -> None:
        """Add an impression, before the engine learns it. Its `user` must not be an alias."""
        user_hash, slate_digest = hash(impression.user), digest_slate(impression.slate)
        time, is_control = impression.time or 0.0, impression.slate.startswith(CONTROL_PREFIX)
        record = ImpressionRecord(
            user_hash, slate_digest, time, self.total_count, is_control, sampled_slates
        )
        self.total_count += 1
        self._records.append(record)
        self._index_record(record)
        if len(self._records) > PARAMS.window_size:
            self._unindex_record(self._records.popleft())
        self._cached_metrics = None

    def merge_users(self, user: str, source: str) -> None:
        """Give the impressions of `source` to `user`, under whom the engine attributes clicks."""
        user_hashes = hash(user), hash(source)
        for record in [record for record in self._records if record.user_hash in user_hashes]:
            self._unindex_record(record)
            record.user_hash = hash(user)
            self._index_record(record)
            self._cached_metrics = None

    def get_latest(self, user: str, slate_id: str) -> ImpressionRecord | None:
        """Return the user's latest impression with this slate id, if it is in the window."""
        return self._latest_by_slate.get((hash(user), digest_slate(slate_id)))

    def count_click(self, attribution: Attribution) -> ImpressionRecord | None:
        """Count a click on its impression and return that, or None if it is not in the window."""
        identity = hash(attribution.user), attribution.slate_digest, attribution.time
        if record := self._record_by_identity.get(identity):
            record.click_count += 1
            self._cached_metrics = None
        return record

    def compute_metrics(self) -> MetricValues:
        """Return clicks per slate in each group, and the lift if both groups are large enough."""
        if self._cached_metrics is None:
            self._cached_metrics = self._compare_groups()
        return self._cached_metrics

    def _index_record(self, record: ImpressionRecord) -> None:
        self._record_by_identity[record.user_hash, record.slate_digest, record.time] = record
        self._latest_by_slate[record.user_hash, record.slate_digest] = record
        if record.sampled_slates:
            self.sampled_counts[record.user_hash] += 1

    def _unindex_record(self, record: ImpressionRecord) -> None:
        slate_key = record.user_hash, record.slate_digest
        if self._record_by_identity.get(identity := (*slate_key, record.time)) is record:
            del self._record_by_identity[identity]
        if self._latest_by_slate.get(slate_key) is record:
            del self._latest_by_slate[slate_key]
        if record.sampled_slates:
            self.sampled_counts[record.user_hash] -= 1
            if not self.sampled_counts[record.user_hash]:
                del self.sampled_counts[record.user_hash]

    def _compare_groups(self) -> MetricValues:
        metrics: MetricValues = {}
        comparable = []
        for model, is_control in ((ENGINE, False), (BASELINE, True)):
            group = [record for record in self._records if record.is_control is is_control]
            estimate = estimate_mean(
                [record.click_count for record in group], [record.user_hash for record in group]
            )
            metrics |= expand_estimate("clicks_per_slate", estimate, model)
            if estimate and len(group) >= PARAMS.min_group_size:
                comparable.append(estimate)
        if len(comparable) == 2:
            lift = estimate_unpaired_difference(*comparable)
            metrics |= expand_estimate("clicks_per_slate_lead", lift)
        return metrics
