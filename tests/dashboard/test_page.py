"""The dashboard in a browser."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.dashboard.support import (
    MARKUP,
    assert_no_markup,
    create_server,
    find_card,
    read_canvas,
    simulate_events,
)
from tests.services.programs import find_free_ports, wait_until

VIEWS = ["Overview", "Quality", "Diversity", "Health", "Users", "Items", "Playground"]
COMPARISON_TITLE = "Is it better than trending?"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with create_server(tmp_path_factory.mktemp("state")) as running:
        running.post_events(simulate_events(300, control_every=4)).raise_for_status()
        running.get_slate("visitor-1")
        yield running


def open_view(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(view)


def read_slate_titles(page):
    expect(page.locator(".slate .title")).to_have_count(10)
    return page.locator(".slate .title").all_inner_texts()


def test_it_starts_empty_updates_with_events_and_recovers_from_a_restart(page, tmp_path):
    [port], events = find_free_ports(1), simulate_events(200)
    hit_rate, status = find_card(page, "Hit rate at 10"), page.locator("#connection")
    with create_server(tmp_path, port) as server:
        page.goto(server.url)
        expect(page.get_by_text("No events yet")).to_be_visible()
        for view in [*VIEWS[1:], VIEWS[0]]:
            open_view(page, view)
            expect(page.locator("#view .empty:visible").first).to_be_visible()
        expect(find_card(page, COMPARISON_TITLE)).to_contain_text("Too early to say")

        server.post_events(events[:200])
        expect(hit_rate.locator("canvas")).to_be_visible()
        expect(page.get_by_text("No events yet")).to_be_hidden()
        canvas, value = read_canvas(hit_rate), hit_rate.locator(".metric-value").inner_text()
        server.post_events(events[200:-20])
        expect(hit_rate.locator(".metric-value")).not_to_have_text(value, use_inner_text=True)
        assert read_canvas(hit_rate) != canvas
        expect(find_card(page, COMPARISON_TITLE)).to_contain_text(
            "On the other events, the lift is"
        )
        assert page.errors == []

    expect(status).to_have_text("Reconnecting")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached. These metrics are from")
    with create_server(tmp_path, port) as server:
        server.post_events(events[-20:])
        expect(status).to_have_text("Live")
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("#subtitle")).to_contain_text(f"{len(events):,} events")
        expect(hit_rate.locator("canvas")).to_be_visible()
        page.close()
    # The browser itself logs each refused connection.
    page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_view_has_content_and_fits_the_viewport(page, server, width, scheme):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    page.goto(server.url)
    expect(find_card(page, COMPARISON_TITLE)).to_contain_text(
        re.compile("Better than trending.*control group")
    )
    for view, selector in zip(
        VIEWS, [".compact", *["canvas"] * 3, ".bar-pair", ".heatmap", ".slate"], strict=True
    ):
        open_view(page, view)
        expect(page.locator(f"#view {selector}").first).to_be_visible()
        if view != "Health":  # nothing was rejected, and latencies expire
            expect(page.locator("#view .empty:visible")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search("NaN|undefined|null", page.inner_text("main"))


def test_the_comparison_follows_the_evidence(page, server):
    def build_lift(name, low, high):
        return {name: (low + high) / 2, f"{name}_low": low, f"{name}_high": high}

    positive_lift, half_attributed = build_lift("ndcg_lead", 0.1, 0.2), {"prompted_share": 0.5}
    cases = [
        ("Better than trending", positive_lift),
        ("Worse than trending", build_lift("ndcg_lead", -0.2, -0.1)),
        ("Too close to call", build_lift("ndcg_lead", -0.1, 0.2)),
        ("Too early to say", positive_lift | {"scored_events": 99}),
        ("Needs a fair test", positive_lift | {"prompted_share": 1}),
        (
            "Needs a fair test",
            positive_lift | half_attributed | build_lift("unprompted_ndcg_lead", -0.2, -0.1),
        ),
        (
            "Better than trending",
            positive_lift | half_attributed | build_lift("unprompted_ndcg_lead", 0.01, 0.1),
        ),
        ("Worse than trending", positive_lift | build_lift("clicks_per_slate_lead", -0.2, -0.1)),
    ]
    page.goto(server.url)
    headlines = page.evaluate(
        """async (cases) => {
            const summary = await import("./dashboard/static/views/summary.js");
            const card = summary.renderComparisonCard({ snapshot: { mode: "embedded" } });
            return cases.map((metrics) => {
                card.update({ snapshot: { figures: metrics, models: ["default", "trending"] } });
                return card.element.querySelector(".answer").textContent;
            });
        }""",
        [{"scored_events": 1_000} | metrics for _, metrics in cases],
    )
    assert headlines == [headline for headline, _ in cases]


def test_playground_clicks_and_weights_change_the_slate(page, server):
    before = server.get_event_count()
    page.goto(f"{server.url}/#/playground")
    first = read_slate_titles(page)

    page.get_by_role("button", name=f"Click {first[2]}", exact=True).press("Enter")
    expect(page.locator(".controls .chip")).to_have_text(first[2])
    second = read_slate_titles(page)
    assert second[:9] != first[:2] + first[3:]
    expect(page.locator(".slate button").nth(2)).to_be_focused()

    for weight in ("diversity", "exploration", "novelty"):
        shown = read_slate_titles(page)
        page.get_by_role("slider", name=weight).press("End")
        expect(page.locator(".slate .title")).not_to_have_text(shown)
    page.get_by_role("button", name="Start over").click()
    expect(page.locator(".slate .title")).to_have_text(first)
    assert server.get_event_count() == before


def test_search_leads_to_an_item_and_a_slate_shows_its_explanation(page, server):
    title = server.get_json("/v1/item", item="7")["title"]
    page.goto(f"{server.url}/#/items")
    page.get_by_role("searchbox").fill(title.upper())
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.get_by_role("heading", name=title)).to_be_visible()
    expect(page.locator(".similar li")).to_have_count(8)
    expect(page.locator("canvas")).to_have_count(2)

    open_view(page, "Users")
    page.get_by_role("searchbox").fill("visitor-2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="The slate for visitor-2", exact=True)).to_be_visible()
    served = server.server.recommender.recommend("visitor-2").items
    assert read_slate_titles(page) == [
        server.get_json("/v1/item", item=item)["title"] for item in served
    ]
    page.locator("summary").first.press("Enter")
    expect(page.get_by_text("Proposed by").first).to_be_visible()


def test_the_keyboard_controls_the_range_the_theme_and_a_chart(page, server):
    page.goto(server.url)
    chart = find_card(page, "Hit rate at 10").get_by_role("figure")
    expect(chart.locator("canvas")).to_be_visible()
    chart.press("End")
    expect(chart.locator(".legend")).to_contain_text(re.compile(r"slatestream[\d.]+%trending"))

    with page.expect_request(re.compile("span=3600$")):
        page.get_by_role("radio", name="5 min").press("ArrowRight")

    page.get_by_role("button", name="Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    expect(page.get_by_role("radio", name="1 h")).to_be_checked()


def test_markup_shows_as_text_behind_an_api_key(page, tmp_path):
    special_id = f"{MARKUP} ?#%/"
    events = [
        {
            "type": "item",
            "item": f"{special_id}{n}",
            "title": MARKUP,
            "categories": [special_id, "__proto__"],
        }
        for n in range(3)
    ]
    events += [
        {"type": "click", "user": special_id, "item": f"{special_id}{n}", "time": n}
        for n in range(3)
    ]
    with create_server(tmp_path, api_key="test-only") as server:
        server.http.headers["Authorization"] = "Bearer test-only"
        page.context.set_http_credentials({"username": "", "password": "test-only"})
        server.post_events(events).raise_for_status()
        assert server.post_events([{"type": MARKUP}]).status_code == 422
        wait_until(lambda: server.get_json("/v1/workers")[0]["rejections"], "the rejection")
        for view, selector in [
            ("", ".compact a"),
            ("health", "td"),
            ("users", ".chip"),
            (f"users?{urlencode({'id': special_id})}", ".history a"),
            ("items", ".heatmap th"),
            (f"items?{urlencode({'id': special_id + '1'})}", "h2.answer"),
            ("playground", ".slate .title"),
        ]:
            page.goto(f"{server.url}/#/{view}")
            expect(page.locator(selector, has_text=MARKUP).first).to_be_visible()
            assert_no_markup(page)
        page.close()


def test_a_shared_id_is_named_as_text_until_it_is_forgotten(page, tmp_path):
    with create_server(tmp_path) as server:
        server.post_events(
            [{"type": "click", "user": MARKUP, "item": "new"}] * 3_000
        ).raise_for_status()
        page.goto(server.url)
        expect(find_card(page, "Is it healthy?")).to_contain_text(f"“{MARKUP}” trained nothing")
        open_view(page, "Health")
        listing = find_card(page, "Events that trained nothing")
        expect(listing).to_contain_text(re.compile("bot1,001.*repeated_item1,929.*2,930"))
        assert_no_markup(page)
        server.http.delete("/v1/user", params={"user": MARKUP}).raise_for_status()
        expect(page.locator("main")).not_to_contain_text(MARKUP)
        page.close()


def test_properties_and_merged_ids_show_as_text(page, tmp_path):
    properties = {MARKUP: MARKUP, "in_stock": False, "price": 0, "stores": [MARKUP, "north"]}
    events = [
        {"type": "item", "item": "a", "properties": properties},
        {"type": "purchase", "user": MARKUP, "item": "a", "value": 3},
        {"type": "merge", "user": "ann", "source": MARKUP},
    ]
    with create_server(tmp_path) as server:
        server.post_events(events).raise_for_status()
        page.goto(f"{server.url}/#/items?id=a")
        expect(page.locator(".properties td")).to_have_text(
            [MARKUP, MARKUP, "in_stock", "false", "price", "0", "stores", f"{MARKUP}, north"]
        )
        expect(page.locator(".stats").first).to_contain_text("Clicks and ratings0Purchases1")
        assert_no_markup(page)
        page.goto(f"{server.url}/#/users?{urlencode({'id': MARKUP})}")
        expect(page.locator(".ids")).to_have_text(f"Merged ids: ann, {MARKUP}.")
        assert_no_markup(page)
        page.close()
