"""Builds the records of the slates topic: one for each user and emitted scenario."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import msgspec

from slatestream import limits
from slatestream.config import Scenario
from slatestream.errors import InputError, UnavailableError
from slatestream.events import Event
from slatestream.server.scenarios import record_emitted_scenarios
from slatestream.server.worker import Worker

type Record = tuple[bytes, bytes | None]
type _Context = tuple[tuple[str, str], ...]

_NO_SCENARIO = Scenario()


class EmittedSlate(msgspec.Struct, omit_defaults=True):
    """A record of the slates topic."""

    user: str
    id: str
    items: list[str]
    scores: list[float]
    time: float | None
    """The time of the user's latest event, which the slate reflects."""
    scenario: str | None = None


class SlateRecordBuilder:
    """A scenario that the catalogue cannot satisfy yields no record, and is reported in health."""

    def __init__(self, worker: Worker) -> None:
        """Raise `InputError` if `slate_scenarios` names an unknown scenario. It reads the store."""
        self._worker, self._names = worker, worker.settings.emitted_scenarios
        self.failing_scenarios: set[str] = set()
        known = worker.model.recommender.settings.scenarios
        if unknown := [name for name in self._names if name not in known]:
            raise InputError(f"slate_scenarios: {unknown[0]!r} is not in engine.scenarios")
        self._key_scenarios = [None, *record_emitted_scenarios(worker.store, self._names)]

    def build_slates(self, latest_events: Mapping[str, Event]) -> Iterator[Record]:
        """Yield the slates of each user, in the context of their latest event."""
        scenarios = self._worker.model.recommender.settings.scenarios
        names: list[str | None] = [*self._names] or [None]
        for name in names:
            scenario = scenarios.get(name or "", _NO_SCENARIO)
            users_by_context = defaultdict[_Context, list[str]](list)
            for user, event in latest_events.items():
                users_by_context[_select_context(event, scenario)].append(user)
            k = scenario.k or self._worker.settings.slate_size
            for context, users in users_by_context.items():
                try:
                    slates = self._worker.recommend_many(
                        users, k, scenario=name, context=dict(context) or None
                    )
                except InputError as error:
                    if name is None:
                        raise
                    self._record_failure(name, error)
                    break
                for user, slate in zip(users, slates, strict=True):
                    time = latest_events[user].time
                    emitted = EmittedSlate(user, slate.id, slate.items, slate.scores, time, name)
                    yield _format_key(name, user), msgspec.json.encode(emitted)

    def build_tombstones(self, user_ids: Iterable[str]) -> list[Record]:
        """Return the records by which compaction removes all slates of `user_ids`."""
        return [(_format_key(n, user), None) for user in user_ids for n in self._key_scenarios]

    def check_scenarios(self, names: Iterable[str]) -> bool:
        """Try each of `names` on the catalogue, and return whether a failing one has recovered."""
        previous_failures = set(self.failing_scenarios)
        for name in list(names):
            try:
                self._worker.model.recommender.recommend(None, 1, scenario=name)
            except InputError as error:
                self._record_failure(name, error)
            else:
                self.failing_scenarios.discard(name)
                self._worker.health.record_recovery(f"scenario {name}")
        return bool(previous_failures - self.failing_scenarios)

    def _record_failure(self, name: str, error: InputError) -> None:
        self.failing_scenarios.add(name)
        message = f"no slates are emitted for the scenario {name!r}: {error}"
        self._worker.health.record_failure(f"scenario {name}", UnavailableError(message))


def _format_key(scenario: str | None, user: str) -> bytes:
    """A scenario's name has no colon, so no two keys are equal."""
    return (user if scenario is None else f"{scenario}:{user}").encode()


def _select_context(event: Event, scenario: Scenario) -> _Context:
    """Return those of the event's context values that the scenario does not set, and that fit."""
    fixed, context = scenario.context or {}, getattr(event, "context", None) or {}
    pairs = (pair for pair in sorted(context.items()) if pair[0] not in fixed)
    return tuple(islice(pairs, limits.MAX_CONTEXT_VALUES - len(fixed)))
