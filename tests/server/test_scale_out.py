import asyncio
from unittest.mock import AsyncMock, Mock

from aiokafka import TopicPartition

from slatestream import Recommender
from slatestream.evaluation.metrics.ranking import compute_gains, find_rank
from slatestream.events import Item
from slatestream.server.settings import ServerSettings
from slatestream.simulators.generated import generated_log
from slatestream.streams.kafka.group import Group
from tests.server.support import (
    START,
    USERS,
    build_expected_recommender,
    make_click,
    make_events,
    wait_for_assignments,
)
from tests.services.cluster import KafkaTestCluster
from tests.services.programs import wait_until

# The worst case: a replica gets no newer checkpoint. No pause in a test outlasts the lease.
FROZEN = {"checkpoint_interval": 3600, "failover": 30}


def test_any_worker_answers_for_any_user_before_a_checkpoint(cluster: KafkaTestCluster) -> None:
    build_expected_recommender(make_events(1_000)).save(model := cluster.directory / "model")
    checkpointed = Recommender.load(model, repeats=False)  # so a clicked item leaves the slate
    settings = FROZEN | {"engine__repeats": False}
    learner, replica = (
        cluster.create_worker("--load", str(model), **settings).start() for _ in range(2)
    )
    wait_for_assignments(learner, replica)
    pending: dict[str, list[dict]] = {user: [] for user in USERS}

    def has_replica_read_all() -> bool:
        return all(
            replica.get_slate(user)["scores"] == checkpointed.recommend(user, pending=events).scores
            for user, events in pending.items()
        )

    # With no key, one user's two clicks land on partitions of different workers. Kafka does not
    # order those, so every worker reads the first clicks before the second are produced.
    for round_count, time in enumerate((START + 10**5, START + 10**5 + 1), 1):
        clicks = [make_click(user, replica.get_slate(user)["items"][0], time) for user in USERS]
        for click in clicks:
            pending[click["user"]].append(click)
        cluster.produce(clicks, batch_size=200)
        learner.wait_for_events(1_000 + round_count * len(USERS))
        wait_until(has_replica_read_all, "the replica to read the clicks")
        emitted = cluster.wait_for_slates(USERS, time)
        for user, events in pending.items():
            for slate in (emitted[user], learner.get_slate(user), replica.get_slate(user)):
                assert {event["item"] for event in events}.isdisjoint(slate["items"])
    slates = replica.http.post("/v1/recommend-many", json={"users": USERS}).json()
    assert slates == [replica.get_slate(user) for user in USERS]
    assert (learner.get_event_count(), replica.get_event_count()) == (1_080, 1_000)
    assert replica.get_report()["role"] == "replica"
    wait_until(lambda: replica.get_report()["slates"], "a report that counts slates")


def test_a_replica_skips_retries_and_applies_a_pending_forget(
    cluster: KafkaTestCluster,
) -> None:
    events = [*make_events(600), make_click("user-1", "item-5", START + 10**4, id="once")]
    build_expected_recommender(events).save(model := cluster.directory / "model")
    _, replica = (cluster.create_worker("--load", str(model), **FROZEN).start() for _ in range(2))
    before = replica.get_slate("user-1")
    forget = {"type": "forget", "user": "user-2", "time": START}
    replica.post_events([events[-1], forget, make_click("user-2", "item-0", START - 1)])
    stranger = replica.get_slate("stranger", exploration=0)["items"]
    wait_until(lambda: replica.get_slate("user-2", exploration=0)["items"] == stranger)
    assert replica.get_slate("user-1") == before


def test_each_of_two_workers_is_within_five_percent_of_a_single_engine(
    cluster: KafkaTestCluster,
) -> None:
    log, warm_count = generated_log(20_000), 19_500
    single = build_expected_recommender(log.events(0, warm_count))
    single.save(model := cluster.directory / "model")
    learner, replica = (
        cluster.create_worker("--load", str(model), partitions=1, **FROZEN).start()
        for _ in range(2)
    )
    ranks: dict[object, list[float]] = {single: [], learner: [], replica: []}
    for event in log.events(warm_count):
        if not isinstance(event, Item):
            slate = single.recommend(event.user, time=event.time)
            ranks[single].append(find_rank(event.item, slate.items))
            for worker in (learner, replica):
                items = worker.get_slate(event.user, time=event.time)["items"]
                ranks[worker].append(find_rank(event.item, items))
        single.learn([event])
        replica.post_events([event]).raise_for_status()
        learner.wait_for_events(single.stats().events)
    ndcg = {
        source: compute_gains(source_ranks)["ndcg@10"].mean()
        for source, source_ranks in ranks.items()
    }
    assert ndcg[single] > 0.05
    assert ranks[learner] == ranks[single]
    assert ndcg[replica] >= 0.95 * ndcg[single]


def test_a_worker_that_loses_its_partitions_during_a_commit_commits_no_more() -> None:
    """aiokafka raises on an empty commit. A real broker rarely times a rebalance so."""

    def rebalance(_: object) -> None:
        group.on_partitions_revoked(set())
        group.on_partitions_assigned(set())

    group = Group(ServerSettings(), lambda: None)
    group._member = member = Mock(getmany=AsyncMock(), commit=AsyncMock(side_effect=rebalance))
    member.partitions_for_topic.return_value = {0}
    group.on_partitions_assigned({TopicPartition("events", 0)})
    for _ in range(2):
        asyncio.run(group.commit({"events/0": 5}))
    member.commit.assert_awaited_once_with({TopicPartition("events", 0): 5})
