"""The monitor in a real browser, against a real daemon."""

import http.client
import os
import pty
import select
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.cli import run_cli
from helpers.polling import wait_until
from helpers.processes import THIGMO, DaemonProcess
from helpers.rig import ThreadedRig
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.evaluation import cross_validate
from thigmo.models.pca.fitting import fit
from thigmo.models.pca.taps import build_taps
from thigmo.tools.monitor.server import serve_monitor
from thigmo.tools.pca.manifold_plot import build_manifold_plot
from thigmo.tools.pca.study import Study
from thigmo.tools.reporting.html_report import HtmlReport

pytestmark = pytest.mark.slow

# These keep Chromium from contacting any server but the test's own.
CHROMIUM_ARGUMENTS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Returns the words that are laid out over more than one line.
FIND_BROKEN_WORDS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [], range = new Range();
    while (walker.nextNode()) {
        for (const word of walker.currentNode.data.matchAll(/[a-z_]+/gi)) {
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


def has_plotted_data(page, name):
    """Return whether the canvas `name` has a pixel in the colour of the first series."""
    pixels = "canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data"
    return page.locator(f"#{name}").evaluate(f"canvas => {pixels}.some((red, index) => index % 4 == 0 && red == 0x58)")


@pytest.fixture
def open_monitor(browser):
    """Return a function that opens the monitor of a daemon in a phone-sized page. No script may raise an error."""
    errors = []
    with ExitStack() as stack:

        def open_page(daemon):
            page = stack.enter_context(browser.new_page(viewport={"width": 390, "height": 660}))
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(stack.enter_context(serve_monitor(daemon.endpoint, 0)))
            expect(page.locator("#state")).to_have_text("idle")
            return page

        yield open_page
    assert errors == []


@pytest.fixture(scope="module")
def shared_daemon_and_rig():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tg-")))
        rig = stack.enter_context(closing(ThreadedRig()))
        config = rig.write_config(directory / "rig.toml", extra=f"state_dir = '{directory}/state'")
        yield stack.enter_context(DaemonProcess(directory, "--config", config)), rig


@pytest.fixture
def shared_daemon(shared_daemon_and_rig):
    """An idle daemon, for the tests that do not terminate it."""
    daemon, _ = shared_daemon_and_rig
    if daemon.client.status()["state"] == "fault":
        daemon.client.reset()
    daemon.wait_for_state("idle")
    return daemon


def terminate_daemon(daemon):
    daemon.process.terminate()
    daemon.process.wait(30)


def assert_header_is_compact(page):
    """At both widths, the header leaves two thirds of the page free, and nothing overflows or breaks a word."""
    for width in (320, 390):
        page.set_viewport_size({"width": width, "height": 660})
        assert page.locator("header").bounding_box()["height"] < 220
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(FIND_BROKEN_WORDS) == []


@pytest.mark.realtime
def test_page_shows_lap_with_units_and_keys_then_only_restarted_daemons_data(open_monitor, rig, start_daemon, tmp_path):
    daemon = start_daemon("--config", rig.write_config(tmp_path / "a.toml"), "--pca", SHIPPED_PCA)
    page = open_monitor(daemon)
    daemon.client.follow()
    wait_until(lambda: daemon.client.status()["travelled_mm"] > 10)
    expect(page.locator("#state")).to_have_text("following")
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [160, 40, 40]
    assert all(has_plotted_data(page, name) for name in ("contour", "pid", "components", "latency"))
    assert_header_is_compact(page)
    rows = page.evaluate("[...document.querySelectorAll('tr')].map(row => [...row.cells].map(cell => cell.innerText))")
    assert len(rows) > 10
    for name, value in rows:
        assert name.startswith("What") or not value[-1].isdigit(), f"{name} has no unit"
    for name in ("depth_mm", "saliency", "contour", "pid"):
        expect(page.locator(f"#{name} ~ .key i").first).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    assert daemon.wait_for_state("idle")["outcome"] == "stopped"

    terminate_daemon(daemon)
    rig.plugged_in = False
    start_daemon("--config", rig.write_config(tmp_path / "a.toml", extra="bundle='absent'"), endpoint=daemon.endpoint)
    expect(page.locator("#problems li")).to_contain_text(["camera: "])
    expect(page.locator("#problems li")).to_contain_text(["bundle: "])
    expect(page.locator("#warning")).to_have_text("The camera gives no new frames.")
    assert not has_plotted_data(page, "contour")
    expect(page.locator("img[src]")).to_have_count(0)
    output = run_cli("ctl", "watch", "--seconds", 1.5, "--commands", daemon.endpoint).stdout
    assert "camera: " in output
    assert "bundle: " in output


def test_stop_banners_stay_in_view_and_only_while_true(open_monitor, rig, start_daemon, tmp_path):
    config = "--config", rig.write_config(tmp_path / "a.toml")
    daemon = start_daemon(*config)
    page = open_monitor(daemon)
    stop_result = page.locator("#stop-result")
    warning = page.locator("#warning")
    page.evaluate("scrollTo(0, 1500)")
    page.get_by_role("button", name="Stop").click()
    expect(stop_result).to_contain_text("a stop at")
    expect(stop_result).to_be_in_viewport(ratio=1)
    daemon.client.retract(distance_mm=1)
    expect(stop_result).to_be_hidden()

    terminate_daemon(daemon)
    page.keyboard.press("Escape")
    expect(stop_result).to_contain_text("Use the emergency stop")
    expect(warning).to_contain_text("No data")
    expect(page.locator("#state")).to_have_text("unknown")
    assert_header_is_compact(page)
    assert page.evaluate("scrollY") > 1000
    for element in (stop_result, warning, page.locator("#stop")):
        expect(element).to_be_in_viewport(ratio=1)

    start_daemon(*config, endpoint=daemon.endpoint)
    expect(page.locator("#state")).to_have_text("idle")
    expect(stop_result).to_be_hidden()
    expect(warning).to_be_hidden()


def test_fault_shows_cause_next_step_and_recovery(open_monitor, shared_daemon, shared_daemon_and_rig):
    daemon = shared_daemon
    _, rig = shared_daemon_and_rig
    page = open_monitor(daemon)
    for code, inject_fault in (
        ("loop_lost", lambda: os.kill(daemon.client.status()["loop_pid"], signal.SIGKILL)),
        ("arm", lambda: rig.disconnect_clients(rig.emulator.feedback_clients)),
    ):
        inject_fault()
        expect(page.locator("#state")).to_have_text("fault")
        expect(page.locator("header")).to_have_css("background-color", "rgb(76, 20, 25)")
        expect(page.locator("#cause")).to_contain_text(f"{code}: ")
        expect(page.locator("#next-step")).to_contain_text("thigmo ctl reset")
        assert_header_is_compact(page)
        daemon.client.reset()
        expect(page.locator("#state")).to_have_text("idle")
        expect(page.locator("body")).not_to_contain_class("fault")
        expect(page.locator("#next-step")).to_be_hidden()
    expect(page.locator("#cause")).to_have_text("The fault has been reset.")


def test_page_reports_that_monitor_has_exited(browser):
    command = [THIGMO, "monitor", "--commands", "ipc://absent"]
    with browser.new_page() as page:
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
            try:
                page.goto(monitor.stdout.readline().strip())
                expect(page.locator("#problems")).to_contain_text("no daemon answers")
            finally:
                monitor.terminate()
        expect(page.locator("#warning")).to_contain_text("the monitor does not answer")
        page.keyboard.press("Escape")
        expect(page.locator("#stop-result")).to_contain_text("Use the emergency stop")


def test_terminal_shows_stop_until_next_motion_and_next_step_of_fault(shared_daemon):
    daemon = shared_daemon
    controller, terminal = pty.openpty()

    def wait_for_text(text):
        output = bytearray()

        def read_output():
            while select.select([controller], [], [], 0)[0]:
                output.extend(os.read(controller, 4096))
            return output

        wait_until(lambda: text in read_output())

    command = [THIGMO, "ctl", "watch", "--commands", daemon.endpoint]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as watch:
        try:
            wait_for_text(b"rz_deg")
            epoch = daemon.client.status()["epoch"]
            os.write(controller, b"\n")
            wait_for_text(b"Stopped at")
            assert daemon.client.status()["epoch"] != epoch
            daemon.client.retract(distance_mm=1)
            wait_for_text(b"Enter stops the arm")
            os.kill(daemon.client.status()["loop_pid"], signal.SIGKILL)
            wait_for_text(b"next step")
        finally:
            watch.kill()
            os.close(controller)
            os.close(terminal)


def test_server_rejects_wrong_token_origin_or_host(shared_daemon):
    daemon = shared_daemon
    epoch = daemon.client.status()["epoch"]
    with serve_monitor(daemon.endpoint, 0) as url:
        address = urlsplit(url)

        def request_status(method, path, **headers):
            connection = http.client.HTTPConnection(address.hostname, address.port)
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

        assert address.hostname == "127.0.0.1"
        for method, path in (("GET", "/"), ("GET", "/state"), ("POST", "/stop")):
            assert request_status(method, path) == request_status(method, f"{path}?token=%C3%A9") == 403
            assert request_status(method, f"{path}?{address.query}", Origin="http://other.invalid") == 403
            assert request_status(method, f"{path}?{address.query}", Host=f"other.invalid:{address.port}") == 403
        assert (
            request_status("GET", f"/stop?{address.query}") == request_status("POST", f"/reset?{address.query}") == 404
        )
        assert daemon.client.status()["epoch"] == epoch
        assert request_status("POST", f"/stop?{address.query}") == 200
    assert daemon.client.status()["epoch"] != epoch


def test_dragging_rotates_manifold_plot_of_report(browser, tmp_path):
    taps = build_taps([[1, 0, 0], [0, 2, 0], [0, 0, 3], [1, 1, 1]], [*"abab"])
    report = HtmlReport("Test", {})
    report.add_plot(build_manifold_plot([Study("a", cross_validate(fit(taps)))]))
    report.write(tmp_path / "a.html")
    page = browser.new_page()
    page.goto((tmp_path / "a.html").as_uri())
    canvas = page.locator("canvas")
    before = canvas.screenshot()
    canvas.drag_to(page.locator("h1"))
    assert canvas.screenshot() != before
