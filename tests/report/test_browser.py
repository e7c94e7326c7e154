"""A report in headless Chromium."""

import os
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.report.pages import Parsed, hostile_page

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")]

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
# A window cannot be as narrow as a phone, but a frame can.
_PHONE = """<!doctype html><link rel="icon" href="data:,"><iframe src="/report" width="360" onload="
const page = this.contentDocument;
page.querySelectorAll('details').forEach(each => each.open = true);
const spills = page.documentElement.scrollWidth > page.documentElement.clientWidth;
const live = page.querySelectorAll('script, img, iframe, body link').length;
document.body.textContent = `${page.title}|spills ${spills}|live ${live}|${page.body.innerText}`"></iframe>"""


@pytest.fixture
def server():
    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(self.server.pages.get(self.path, "").encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.asked = []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_hostile_text_stays_text_and_nothing_is_requested(server, tmp_path):
    url = f"http://127.0.0.1:{server.server_port}"
    page, texts = hostile_page(url)
    # Without the page's own policy, which would hide a request that the markup makes.
    assert "Content-Security-Policy" in page
    server.pages = {"/": _PHONE, "/report": page.replace("Content-Security-Policy", "none")}
    command = [CHROMIUM, *_FLAGS, f"--user-data-dir={tmp_path}", "--dump-dom", url]
    shown = Parsed(
        subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    ).text

    assert shown.split("|")[:3] == ["Evaluation of 4 models · spark-rec", "spills false", "live 0"]
    assert all(text in shown for text in texts)
    assert server.asked == ["/", "/report"]
