import shutil
import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from potatoq.dashboard import Dashboard
from potatoq.dashboard.guard import from_this_machine
from potatoq.monitor.serving import listen
from tests.support.monitoring import announce_worker, bury_next
from tests.support.servers import missing_server

MARKUP = "\"'><img src=x onerror=alert(1)></textarea>{{7*7}}/&?#" + "W" * 60

expect.set_options(timeout=60_000)


@pytest.fixture
def site(app):
    with listen(Dashboard(app, authorize=from_this_machine), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


# Not for the session: while Playwright runs, no other test in the process can start an event loop.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or missing_server("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, site):
    with browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(60_000)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def test_every_page_fits_a_dark_phone_keeps_text_as_text_and_loads_nothing_else(app, site, page):
    app.task(lambda: None, name=MARKUP, shared=False)
    app.schedules.add(MARKUP, MARKUP, cron="@hourly", description=MARKUP, owner=MARKUP)
    app.schedules.pause(MARKUP, MARKUP)
    app.send_task(MARKUP, ["hunter2"], queue=MARKUP, argsrepr=MARKUP, task_id=MARKUP)
    bury_next(app, MARKUP, MARKUP)
    app.backend.mark_as_failure(MARKUP, ValueError(MARKUP), MARKUP)
    announce_worker(app, MARKUP, queues=[MARKUP], active=[{"id": MARKUP, "name": MARKUP, "argsrepr": MARKUP}])
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    query = urlencode(dict.fromkeys(["id", "name", "q", "when"], MARKUP))
    for path in "", "queues", "workers", "dead", "task", "schedules", "schedules/entry", "schedules/new":
        page.goto(f"/{path}?{query}")
        assert "<img src=x onerror" in page.inner_text("main"), path
        assert "hunter2" not in page.content()
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(22, 21, 19)")
    assert all(url.startswith(site.url) for url in requests)
    assert complaints == []


def test_an_entry_is_added_by_keyboard_with_a_live_preview(app, page):
    page.goto("/schedules/new")
    for key in "Tab", "Enter", "Tab":  # the link that skips the header, then the first field
        page.keyboard.press(key)
    page.keyboard.type("digest")
    page.keyboard.press("Tab")
    page.keyboard.type("report")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type("30 7 *")
    expect(page.locator(".preview .bad")).to_contain_text("fields")
    page.keyboard.type(" * mon")
    expect(page.locator(".preview li")).to_contain_text(["07:30:00 UTC"] * 5)
    expect(page.locator(".preview b")).to_contain_text("Monday")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("digest")
    assert app.schedules.get("digest").next[0].strftime("%a %H:%M") == "Mon 07:30"


def test_a_page_updates_itself_keeping_focus_and_says_when_it_cannot(app, page):
    page.goto("/")
    parked = page.get_by_role("link", name="Parked")
    parked.focus()
    app.send_task("report", countdown=3600)
    expect(parked).to_contain_text("1")
    expect(parked).to_be_focused()
    page.route("**/*", lambda route: route.abort())
    expect(page.get_by_role("status")).to_contain_text("out of date")


def test_a_dead_letter_is_retried_at_a_click_and_deleted_only_when_confirmed(app, page):
    for _ in range(2):
        app.send_task("report")
        bury_next(app)
    page.goto("/dead")
    page.get_by_role("button", name="Retry", exact=True).first.click()
    expect(page.get_by_role("status")).to_have_text("Sent 1 dead letter again.")
    page.get_by_role("button", name="Delete").click()  # an unanswered question is dismissed
    assert app.monitor.dead.count() == 1
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("status")).to_have_text("Deleted 1 dead letter.")
    assert (app.monitor.dead.count(), app.broker.queues.depth("celery").ready) == (0, 1)


def test_pausing_asks_why(app, page):
    page.goto("/schedules/entry?name=nightly")
    page.get_by_role("button", name="Pause").click()  # an unanswered question is dismissed
    assert app.schedules.get("nightly").state == "active"
    page.once("dialog", lambda dialog: dialog.accept("stock-taking"))
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".alert.warn")).to_have_text("Paused: stock-taking")


def test_a_refused_form_stays_filled_in_and_its_page_goes_on_updating(app, page):
    page.goto("/schedules/entry?name=nightly")
    page.get_by_text("Backfill").click()
    page.get_by_label("From").fill("2020-02-01T00:00")
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Send the runs").click()
    expect(page.get_by_role("alert")).to_be_visible()
    app.schedules.pause("nightly", "stock-taking")
    expect(page.locator(".alert.warn")).to_have_text("Paused: stock-taking")
    expect(page.get_by_label("From")).to_be_visible()
    expect(page.get_by_label("From")).to_have_value("2020-02-01T00:00")
