import json
import stat
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from steadyedge.live.load_shedding import SHEDDING_LEVELS, LoadShedder
from steadyedge.live.web import auth
from steadyedge.live.web.server import WebServer
from steadyedge.log.entries import MARKERS_TOPIC
from steadyedge_bridge.errors import ConfigError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.live import read_notes

TOKEN = "correct-horse-battery"
ACTION_HEADERS = {"X-Steadyedge": "1"}


@pytest.fixture
def start_server(start_virtual_run):
    with ExitStack() as cleanup:

        def start_run_and_server(**live_options):
            live = start_virtual_run(**live_options)
            live.wait(0.6)
            server = cleanup.enter_context(closing(WebServer("127.0.0.1:0")))
            server.start(live)
            return live, server

        yield start_run_and_server


def send_request(server, path, body=None, **headers):
    """GET `path`, or POST `body` if given. Return a response with `status`, `headers` and `body`."""
    request = urllib.request.Request(server.url + path, body, headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        response.body = response.read()
    return response


@pytest.mark.slow
def test_web_ui_on_phone_viewport_shows_previews_and_runs_actions(start_server, browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    live, server = start_server()
    page, request_urls, page_errors = browser.new_page(viewport={"width": 390, "height": 844}), [], []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("pageerror", page_errors.append)
    page.goto(server.url)

    expect(page.locator("#health")).to_have_class("ok")
    expect(page.locator("#readings")).to_contain_text("GB")
    expect(page.locator("#readings")).to_contain_text("30.0 fps")
    expect(page.locator("#after")).to_have_attribute("width", "320")
    input_image, output_image = (
        page.locator(selector).evaluate("canvas => canvas.toDataURL()") for selector in ("#before", "#after")
    )
    assert input_image != output_image and min(len(input_image), len(output_image)) > 20_000
    assert page.locator("#before").bounding_box()["y"] == page.locator("#after").bounding_box()["y"]
    assert len(page.locator("polyline.x").get_attribute("points").split()) > 40
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.get_by_role("button", name="Record").click()
    page.locator("#marker-text").fill(marker_text := "<img src=x onerror=alert(1)> é")
    page.get_by_role("button", name="Mark").click()
    expect(page.locator("#notices")).to_contain_text(marker_text)
    live.board.hardware.gyro.vanish()
    live.wait(0.5)
    expect(page.locator("#faults")).to_contain_text("gyro")
    expect(page.locator("#health")).to_have_class("error")
    page.get_by_role("button", name="Stop recording").click()
    expect(page.locator("#record")).to_have_text("Record")
    server.close()
    expect(page.locator("#health")).to_have_text("No connection")
    page.close()

    assert [marker.text for marker in read_notes("logs", MARKERS_TOPIC)] == [marker_text]
    assert not page_errors and all(url.startswith(server.url) for url in request_urls)


@pytest.mark.slow
def test_token_in_url_sets_cookie_and_redirects(start_server, browser, monkeypatch):
    monkeypatch.setenv("STEADYEDGE_TOKEN", TOKEN)
    live, server = start_server(log="logs", stabilize=False)
    page = browser.new_page()

    assert page.goto(server.url).status == 403
    page.goto(f"{server.url}?token={TOKEN}")
    page.locator("#views.single").wait_for()
    page.get_by_role("button", name="Stop recording").click()
    page.get_by_role("button", name="Record", exact=True).wait_for()

    assert page.url == server.url and live.log is None
    page.close()


def test_server_with_token_rejects_requests_without_it(start_server, monkeypatch):
    monkeypatch.setenv("STEADYEDGE_TOKEN", TOKEN)
    _, server = start_server()

    for path in "", "?token=wrong", "?token=%C3%A9", "status", "preview.jpg", f"status?token={TOKEN}":
        assert send_request(server, path).status == 403
    assert send_request(server, "do/record", b"", **ACTION_HEADERS).status == 403
    response = send_request(server, "status", Authorization=f"Bearer {TOKEN}")
    assert response.status == 200 and json.loads(response.body)["stats"]["frames_in"] > 10
    assert TOKEN not in server.format_url_message(show_token=False)
    assert TOKEN in server.format_url_message(show_token=True)


def test_server_rejects_foreign_origin_and_host(start_server):
    live, server = start_server()

    assert send_request(server, "do/record", b"").status == 403
    assert send_request(server, "do/record").status == 405
    assert (
        send_request(server, "do/record", b"", Origin="http://other.example", **ACTION_HEADERS).status == 403
    )
    assert send_request(server, "do/record", b"", Host="other.example", **ACTION_HEADERS).status == 403
    assert send_request(server, "preview.jpg", Host="other.example").status == 403
    assert live.log is None


def test_mark_action_requires_log_limits_body_and_removes_control_characters(start_server):
    live, server = start_server()
    with expect_error(ConfigError, "log.not_recording") as raised:
        live.mark()

    response = send_request(server, "do/mark", b"", **ACTION_HEADERS)
    assert (response.status, response.body.decode()) == (409, str(raised.value))
    assert send_request(server, "do/record", b"", **ACTION_HEADERS).status == 204 and live.log
    assert send_request(server, "do/mark", b"x" * 5000, **ACTION_HEADERS).status == 413
    assert send_request(server, "do/mark", b"a\x1b[2Jb", **ACTION_HEADERS).status == 204
    assert live.take_notices()[-1].values == {"marker": "a [2Jb"}


def test_snap_action_requests_burst(start_server):
    live, server = start_server()

    assert send_request(server, "do/snap", b"").status == 403 and not live.get_status().bursts.is_busy
    assert send_request(server, "do/snap", b"", **ACTION_HEADERS).status == 204
    assert live.get_status().bursts.is_busy


def test_first_shedding_level_disables_preview_and_degrades_health(start_server, monkeypatch):
    live, server = start_server()
    assert send_request(server, "preview.jpg").body.startswith(b"\xff\xd8")

    monkeypatch.setattr(LoadShedder, "level", SHEDDING_LEVELS[1])

    assert send_request(server, "preview.jpg").status == 204
    assert live.stats()["previews_shed"] == 1
    assert send_request(server, "status").headers["X-Health"] == "warning"


def test_non_loopback_host_gets_persistent_private_token(monkeypatch):
    assert auth.parse_address("9000") == auth.parse_address(":9000") == ("127.0.0.1", 9000)
    assert [auth.load_token(host)[0] for host in ("127.0.0.1", "localhost", "::1")] == [None] * 3

    token, source = auth.load_token("0.0.0.0")

    assert len(token) >= 20 and auth.load_token("::")[0] == auth.load_token("pi.local")[0] == token
    assert stat.S_IMODE(Path(source).stat().st_mode) == 0o600
    monkeypatch.setenv("STEADYEDGE_TOKEN", "short")
    with expect_error(ConfigError, "web.invalid_token"):
        auth.load_token("0.0.0.0")


def test_invalid_or_bound_address_raises():
    with closing(WebServer("127.0.0.1:0")) as server, expect_error(ConfigError, "web.bind_failed"):
        WebServer(server.url.split("/")[2])
    for address in "127.0.0.1:http", "70000", "http://127.0.0.1/":
        with expect_error(ConfigError, "web.invalid_address", address):
            auth.parse_address(address)


@pytest.mark.parametrize("content", [b"", b"\0" * 23, b"\xff\xfe", b"trunc"])
def test_corrupt_token_file_is_replaced(content):
    path = Path(auth.load_token("0.0.0.0")[1])
    path.write_bytes(content)

    with collect_diagnostics() as collector:
        token, _ = auth.load_token("0.0.0.0")

    assert collector.codes == ["web.token_replaced"] and len(token) >= 20
    assert (path.read_text(), path.stat().st_mode & 0o777) == (f"{token}\n", 0o600)


def test_token_that_cannot_be_saved_is_still_required(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(auth, "get_default_rig_path", lambda: tmp_path / "file" / "rig.toml")

    with collect_diagnostics() as collector:
        token, _ = auth.load_token("0.0.0.0")

    assert collector.codes == ["web.token_not_saved"] and len(token) >= 20
