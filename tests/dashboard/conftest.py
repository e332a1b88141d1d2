import pytest
from playwright.sync_api import expect

from tests.services.browser import launch_chromium

TIMEOUT_MS = 60_000  # it only ends a test that has failed

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before other tests run
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Yield a page that must log no error, and send no request to another host."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.errors, request_urls = [], []
        page.on("pageerror", lambda error: page.errors.append(error.stack))
        page.on("console", lambda m: m.type in ("error", "warning") and page.errors.append(m.text))
        page.on("request", lambda request: request_urls.append(request.url))
        yield page
        assert page.errors == []
        assert all(url.startswith(("http://127.0.0.1:", "file:", "data:")) for url in request_urls)
