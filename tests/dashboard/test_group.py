"""The dashboard of two workers on Kafka."""

from playwright.sync_api import expect

from tests.dashboard.support import find_card, read_metrics
from tests.server.support import make_events, wait_for_assignments
from tests.services.programs import wait_until


def test_a_replica_shows_the_whole_group_and_restores_the_metrics_on_failover(page, cluster):
    learner = cluster.create_worker().start()
    wait_until(lambda: learner.get_report()["role"] == "learner", "a learner")
    replica = cluster.create_worker().start()
    wait_for_assignments(learner, replica)
    cluster.produce([*make_events(400), b"{not json"])

    page.goto(f"{replica.url}/#/health")
    workers = find_card(page, "Workers").locator("tbody tr")
    expect(workers).to_have_count(2)
    expect(page.locator(".partitions .bar")).to_have_count(4)
    expect(find_card(page, "Rejected events").locator("code")).to_have_text(["{not json"])
    wait_until(lambda: "ndcg_lead" in read_metrics(replica), "the learner's quality")
    wait_until(
        lambda: any(
            "ndcg_lead" in record["figures"] for _, record in cluster.read_topic("metrics")
        ),
        "quality on the metrics topic",
    )

    learner.wait_for_events(400)
    learner.stop()
    expect(workers).to_have_count(1)
    expect(workers).to_contain_text("learner")
    wait_until(lambda: "ndcg_lead" in replica.get_report()["figures"], "the window to be restored")
    page.close()
