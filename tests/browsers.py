"""Real browsers, and what a page must be like on a phone."""

import json
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

PHONE = {"width": 390, "height": 800}
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]

_FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  for (let text; (text = texts.nextNode()); ) {
    if (!text.data.trim() || !text.parentElement.checkVisibility()) continue;
    range.selectNodeContents(text);
    const box = range.getBoundingClientRect();
    const frame = text.parentElement.closest(".list, .card, body").getBoundingClientRect();
    if (box.width && (box.left < frame.left || box.right > frame.right + 0.5))
      faults.push("cut off: " + text.data);
    if (parseFloat(getComputedStyle(text.parentElement).fontSize) < 11)
      faults.push("too small: " + text.data);
  }
  return faults;
}"""


@contextmanager
def chromium(program):
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=[*_QUIET, "--disable-quic"])


@contextmanager
def firefox():
    """One tab of the system's Firefox, which Playwright cannot drive. Skips if there is none."""
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("Firefox is not installed")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = next(line.split()[-1] for line in process.stderr if "ws://" in line)
                with connect(f"{address}/session", max_size=None, proxy=None) as socket:
                    yield FirefoxTab(socket)
            finally:
                process.terminate()


class FirefoxTab:
    """A little of Playwright's page, over WebDriver BiDi."""

    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        self.command("setViewport", viewport=PHONE)

    def goto(self, url):
        self.command("navigate", url=url, wait="complete")

    def evaluate(self, function):
        script = f"(async () => JSON.stringify(await ({function})() ?? null))()"
        target = {"context": self._tab}
        answer = self._send("script.evaluate", expression=script, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def wait_for_function(self, function):
        pause = "await new Promise((go) => setTimeout(go, 50))"
        self.evaluate(f"async () => {{ while (!({function})()) {pause} }}")

    def command(self, name, **settings):
        return self._send(f"browsingContext.{name}", context=self._tab, **settings)

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        answer = json.loads(self._socket.recv(60))
        assert answer["type"] == "success", answer
        return answer["result"]


def faults_of_layout(page):
    """Any text that is cut off, or too small to read."""
    return page.evaluate(_FAULTS)
