"""A server with a dashboard, and traffic for it."""

import json

from prometheus_client.parser import text_string_to_metric_families

from slatestream import Recommender
from slatestream.dashboard import Dashboard
from slatestream.evaluation.online.series import format_series_name
from slatestream.server.lifecycle import Server
from slatestream.server.settings import ServerSettings
from slatestream.simulators import World
from tests.services.processes import ThreadedServer

MARKUP = '</script><img src="x" onerror="document.title=1"><b>&amp;'


def create_server(state_directory, port=0, **settings) -> ThreadedServer:
    """Return a server that scores every event, so that no metric depends on the CPU's speed."""
    server_settings = ServerSettings(
        port=port,
        state=str(state_directory),
        report_interval=0.1,
        engine={"repeats": True},
        **settings,
    )
    return ThreadedServer(Server(server_settings, Dashboard(sample_rate=1)))


def simulate_events(visit_count, control_every=None):
    """Return the events of a simulated site: items, impressions, clicks and ratings."""
    world, recommender, events = World(users=60, items=80), Recommender(repeats=True), []
    for number in range(visit_count):
        visit = world.visit()
        recommender.learn(visit.events)
        slate, items = f"s{number}", recommender.recommend(visit.user, time=visit.time).items
        if control_every and number % control_every == 0:
            slate, items = f"control-{number}", items[:1]
        outcome = [*world.show(visit, slate, items).events, *world.browse(visit)]
        recommender.learn(outcome)
        events += [*visit.events, *outcome]
    return events


def read_first_update(api, **options):
    """Return the first update of a new connection to the page's stream."""
    with api.http.stream("GET", "/dashboard/updates", **options) as response:
        data = (line for line in response.raise_for_status().iter_lines() if line[:5] == "data:")
        next(data)
        return json.loads(next(data)[5:])


def read_metrics(api):
    return read_first_update(api)["snapshot"]["figures"]


def scrape_gauges(api):
    """Return the samples of /metrics, by the series names that the dashboard uses."""
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {
        format_series_name(sample.name.removeprefix("slatestream_"), **sample.labels): sample.value
        for sample in samples
    }


def find_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def read_canvas(element):
    return element.locator("canvas").evaluate("canvas => canvas.toDataURL()")


def assert_no_markup(page):
    assert page.locator("img[src=x], b:text('&')").count() == 0
    assert page.title() != "1"
