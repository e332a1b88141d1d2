"""Applies the test-then-train protocol to a sample of a live stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

from msgspec.structs import replace

from slatestream.engine.recommender import Recommender
from slatestream.engine.results import Attribution
from slatestream.evaluation.metrics import intervals
from slatestream.evaluation.metrics.ranking import STANDARD_CUTOFF, find_rank
from slatestream.evaluation.online.baseline import OnlineTrending
from slatestream.evaluation.online.impressions import ImpressionWindow, SampledSlates
from slatestream.evaluation.online.quality import ScoredEvent
from slatestream.evaluation.online.sampling import AdaptiveSampler, hash_id, hash_request
from slatestream.evaluation.protocol import BASELINE, ENGINE, ModelUnderTest
from slatestream.events import (
    Click,
    Event,
    Impression,
    Merge,
    Purchase,
    Rating,
    digest_event,
    digest_slate,
)

_OBSERVED_TYPES = (Click, Rating, Impression)
_MAX_CACHED_REQUESTS = 5_000


@dataclass(slots=True)
class _PendingEvent:
    """A click or rating whose attribution is known only once the engine has learned it."""

    user: str
    event: Click | Rating
    sampled_slates: SampledSlates | None
    rating_error: float
    earlier_impression_count: int
    is_joined: bool = False
    is_attributed_purchase: bool = False
    """Whether the engine credited it to a slate, whose `join_window` may have ended."""

    def can_join(self, slate_digest: int) -> bool:
        slate_id = self.event.slate
        return not self.is_joined and (slate_id is None or digest_slate(slate_id) == slate_digest)


class OnlineScorer:
    """Scores a sample of clicks and ratings against the engine's slate and the baseline's.

    Requests are sampled by user and time. As in replay, all that a user chose at one time is
    scored against slates requested before any of it was learned, and a click on an impression
    against slates requested before that impression, which makes the engine demote its items.
    `on_slate` gets each of the engine's slates.
    """

    def __init__(
        self,
        get_recommender: Callable[[], Recommender],
        sampler: AdaptiveSampler,
        on_slate: Callable[[str, list[str]], None],
    ) -> None:
        self._get_recommender, self._on_slate = get_recommender, on_slate
        self.sampler = sampler
        self.baseline = OnlineTrending(get_recommender)
        self.impressions = ImpressionWindow()
        self._slates_by_request: dict[int, SampledSlates] = {}
        self._pending_events: list[_PendingEvent] = []
        self._pending_by_user_item: dict[tuple[str, str], list[_PendingEvent]] = {}
        self._scored_events: list[ScoredEvent] = []

    def score_batch(self, events: list[Event]) -> Iterator[int]:
        """Yield n whenever the engine must learn `events[:n]` before the next slate is requested.

        The caller learns the rest afterwards, and passes every attribution to `on_attribution`.
        """
        self._score_pending()
        recommender, sampler = self._get_recommender(), self.sampler
        engine = ModelUnderTest(ENGINE, recommender, STANDARD_CUTOFF)
        sampled_counts = self.impressions.sampled_counts
        join_window = recommender.settings.join_window
        event_digests: set[int] = set()
        learned_count = 0
        # This loop runs for every event, so it skips those outside the sample as early as it can.
        for index, event in enumerate(events):
            if type(event) is Merge and _changes_ids(recommender, event):
                # Attributions name the user of their time, so the merge is learned by itself.
                self.baseline.learn(events[learned_count:index])
                yield (learned_count := index)
                if recommender.get_user_id(event.source) == event.source:
                    user = recommender.get_user_id(event.user) or event.user
                    self.impressions.merge_users(user, event.source)
                if index + 1 < len(events):
                    yield (learned_count := index + 1)
            if not isinstance(event, _OBSERVED_TYPES):
                continue
            user, time = recommender.get_user_id(event.user) or event.user, event.time or 0.0
            request_hash = hash_request(user, time)
            is_sampled = request_hash < sampler.threshold
            if not (is_sampled or type(event) is Impression or hash(user) in sampled_counts):
                continue
            event_digest = digest_event(event)
            if event_digest in event_digests or recommender.get_drop_reason(event):
                continue
            if event_digest:
                event_digests.add(event_digest)

            sampled_slates = impression = None
            if not isinstance(event, Impression) and event.slate is not None:
                impression = self.impressions.get_latest(user, event.slate)
            if impression and 0 <= time - impression.time <= join_window:
                sampled_slates = impression.sampled_slates
            elif is_sampled and not (sampled_slates := self._slates_by_request.get(request_hash)):
                stop = index
                while stop > learned_count and events[stop - 1].time == time:
                    stop -= 1
                if stop > learned_count:
                    self.baseline.learn(events[learned_count:stop])
                    yield (learned_count := stop)
                sampled_slates = self._request_slates(engine, user, event, request_hash)

            if isinstance(event, Impression):
                self.impressions.add_impression(replace(event, user=user), sampled_slates)
            else:
                self._add_pending(engine, user, event, sampled_slates)
        self.baseline.learn(events[learned_count:])

    def on_attribution(self, attribution: Attribution) -> None:
        """Count a click on its impression, and score it against that impression's slates."""
        pending_events = self._pending_by_user_item.get((attribution.user, attribution.item), ())
        if attribution.purchase_value is not None:
            for pending in pending_events:
                if isinstance(pending.event, Purchase) and not pending.is_attributed_purchase:
                    pending.is_attributed_purchase = True
                    break
            return
        impression = self.impressions.count_click(attribution)
        for pending in pending_events:
            if impression and pending.earlier_impression_count <= impression.sequence_number:
                continue  # it arrived first, so the impression's slates have already learned it
            if pending.can_join(attribution.slate_digest):
                pending.is_joined = True
                if impression:
                    pending.sampled_slates = impression.sampled_slates
                return

    def take_scored_events(self) -> list[ScoredEvent]:
        """Return the events scored since the previous call. No batch may be in progress."""
        self._score_pending()
        scored_events, self._scored_events = self._scored_events, []
        return scored_events

    def _request_slates(
        self,
        engine: ModelUnderTest,
        user: str,
        event: Click | Rating | Impression,
        request_hash: int,
    ) -> SampledSlates:
        started_at = perf_counter()
        baseline = ModelUnderTest(BASELINE, self.baseline, STANDARD_CUTOFF)
        slates = [
            model.request_slate(user, event.time or 0.0, event.context)
            for model in (engine, baseline)
        ]
        cache = self._slates_by_request
        cache[request_hash] = sampled_slates = SampledSlates(slates, self.sampler.rate)
        if len(cache) > _MAX_CACHED_REQUESTS:
            del cache[next(iter(cache))]
        self._on_slate(user, slates[0])
        self.sampler.charge_time(perf_counter() - started_at)
        return sampled_slates

    def _add_pending(
        self,
        engine: ModelUnderTest,
        user: str,
        event: Click | Rating,
        sampled_slates: SampledSlates | None,
    ) -> None:
        started_at = perf_counter()
        rating = event.value if isinstance(event, Rating) else None
        rating_error = engine.compute_rating_error(event.user, event.item, rating)
        pending = _PendingEvent(
            user, event, sampled_slates, rating_error, self.impressions.total_count
        )
        self._pending_events.append(pending)
        self._pending_by_user_item.setdefault((user, event.item), []).append(pending)
        self.sampler.charge_time(perf_counter() - started_at)

    def _score_pending(self) -> None:
        for pending in self._pending_events:
            if pending.sampled_slates:
                event, (slates, sample_rate) = pending.event, pending.sampled_slates
                scored_event = ScoredEvent(
                    user_group=hash_id(pending.user) % intervals.PARAMS.max_group_count,
                    ranks=tuple(float(find_rank(event.item, slate)) for slate in slates),
                    rating_error=pending.rating_error,
                    is_attributed=pending.is_joined
                    or pending.is_attributed_purchase
                    or event.slate is not None,
                    sample_rate=sample_rate,
                )
                self._scored_events.append(scored_event)
        self._pending_events.clear()
        self._pending_by_user_item.clear()


def _changes_ids(recommender: Recommender, merge: Merge) -> bool:
    """Return False for a merge that the engine would drop, or of two ids of one user."""
    user, source = (recommender.get_user_id(n) or n for n in (merge.user, merge.source))
    return user != source and not recommender.get_drop_reason(merge)
