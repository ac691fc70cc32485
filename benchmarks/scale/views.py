"""Each view's time to be ready, in turns with an empty Streamlit page."""

import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

from flopwatch.client import Client
from flopwatch_dashboard.__main__ import SETTINGS
from tests.support.databases import free_port
from tests.support.serving import LAPTOP, chromium, serving, visit

# With `?frame` it is Streamlit's own share of a view: a menu, an address, choices and a chart, with no data.
_EMPTY = """
import streamlit as st

def frame():
    with st.container(horizontal=True):
        for number in range(7):
            st.selectbox(f"Choice {number}", ["one"])
    point = {"data": {"values": [{"x": 1}]}, "mark": "point", "encoding": {"x": {"field": "x"}}}
    st.vega_lite_chart(spec={"layer": [point]})

if "frame" in st.query_params:
    st.navigation([st.Page(frame, url_path=f"view{number}") for number in range(10)], position="top").run()
else:
    st.html("empty")
"""


@contextmanager
def empty_page(folder):
    (folder / "empty.py").write_text(_EMPTY)
    port = free_port()
    settings = SETTINGS | {"server.address": "127.0.0.1", "server.port": port}
    options = [f"--{name}={value}" for name, value in settings.items()]
    with subprocess.Popen(
        [sys.executable, "-m", "streamlit", "run", "empty.py", *options], cwd=folder
    ) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def views(folder, urls, counts, rounds, only):
    for kind in dict.fromkeys(kind for kind, _ in urls):
        with (
            serving(folder, "--db", urls[kind, counts[1]]) as served,
            empty_page(folder) as empty,
            chromium() as browser,
        ):
            with Client(served["api"]) as client:
                result = next(client.latest(variant="kernel9", shape="4096x4096x4096"))
                finding = client.request("GET", "/findings", params={"kind": "slower"}).json()["items"][0]
            names = [
                "",
                "findings",
                "history",
                "heatmap",
                "leaderboard",
                "devices",
                "compare",
                "builds",
                "runs",
                "runners",
            ]
            pages = {"empty page": empty, "bare frame": f"{empty}/view1?frame=1"} | {
                name or "overview": f"{served['dashboard']}/{name}" for name in names
            }
            pages["result"] = f"{served['dashboard']}/result?id={result.id}"
            pages["a finding"] = f"{served['dashboard']}/findings?id={finding['id']}"
            pages["a commit"] = f"{served['dashboard']}/commit?id=main"
            pages["a kernel"] = f"{served['dashboard']}/kernel?id=kernel9"
            pages = {k: url for k, url in pages.items() if only in k or k in ("empty page", "bare frame")}
            page = browser.new_page(viewport=LAPTOP)
            times = {name: [] for name in pages}
            for _ in range(rounds + 1):
                for name, url in pages.items():
                    page.goto("about:blank")
                    start = time.perf_counter()
                    visit(page, url)
                    times[name].append(time.perf_counter() - start)
        medians = {name: statistics.median(each[1:]) for name, each in times.items()}
        print(
            f"\n{kind}, {counts[1]:,} results: median time to be ready, over the empty page's and the frame's"
        )
        for name, median in medians.items():
            ratios = (f"{median / medians[other]:6.2f}" for other in ("empty page", "bare frame"))
            print(f"{name:14} {median:6.2f} s", *ratios)
