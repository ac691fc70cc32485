"""Each route's 95th percentile, at both sizes in turns."""

import statistics
import time
from contextlib import ExitStack
from urllib.parse import parse_qsl

from flopwatch.client import Client
from flopwatch.core.records import new_id
from flopwatch.store import open_store
from tests.support.access import make_token
from tests.support.fleet import offer, submit
from tests.support.records import sha
from tests.support.serving import serving


def routes(client):
    """Every GET route that reads the history, with a page of 100, by name."""
    newest, older = (commit.sha for commit in client.commits(limit=2))
    result = next(client.latest(device="MI325X", variant="kernel9", shape="4096x4096x4096"))
    plain = "/health /projects /devices /groups /commits /results /series /runs /builds"
    plain += " /build-targets /leaderboard /findings /examples"
    if client.health().database == "postgresql":
        plain += " /jobs /runners /schedules"
    finding = client.request("GET", "/findings", params={"kind": "slower"}).json()["items"][0]["id"]
    attachment = client.result(result.id).attachments[0].id

    def last_page(route):
        """Of a list that grows with the history."""
        cursor = None
        while after := client.request("GET", route, params={"cursor": cursor}).json()["next"]:
            cursor = after
        return f"{route}?cursor={cursor}" if cursor else route

    return {route: route for route in plain.split()} | {
        "/commits/{prefix}": f"/commits/{newest[:8]}",
        "/commits/{prefix}/results": f"/commits/{newest[:8]}/results",
        "/commits/{branch}/results": "/commits/main/results",
        "/commits/{sha}/results as CSV": f"/commits/{newest}/results?format=csv",
        "/trend (one device)": "/trend?device=MI325X",
        "/trend (all devices)": "/trend",
        "/trend (one variant)": "/trend?device=MI325X&variant=kernel3",
        "/trend/series": "/trend/series",
        "/profiled": "/profiled?device=MI325X&variant=kernel3",
        "/results?status=failed": "/results?status=failed",
        "/results/{id}": f"/results/{result.id}",
        "/results/{id}/counters": f"/results/{result.id}/counters",
        "/series/{id}": f"/series/{result.series}",
        "/series/{id}/history": f"/series/{result.series}/history",
        "/series/{id}/history?all": f"/series/{result.series}/history?all=true",
        "/series/{id}/history?figure": f"/series/{result.series}/history?figure=metric:l2_hit_pct",
        "/series/{id}/figures": f"/series/{result.series}/figures",
        "/runs/{id}": f"/runs/{result.run}",
        "/runs/{id}/results": f"/runs/{result.run}/results",
        "/builds?variant": "/builds?project=demo&variant=kernel3",
        "/builds/{id}": f"/builds/{result.build}",
        "/compare (one device)": f"/compare?base={older}&head={newest}&device=MI325X",
        "/compare (all devices)": f"/compare?base={older}&head={newest}",
        "/compare (oldest commits)": f"/compare?base={sha(0)}&head={sha(1)}&device=MI325X",
        "/commits/{oldest}/results": f"/commits/{sha(0)}/results",
        "/leaderboard?at={oldest}": f"/leaderboard?at={sha(0)}",
        "/builds?commit={oldest}": f"/builds?commit={sha(0)}",
        "/runs, last page": last_page("/runs"),
        "/series/{id}/history, last page": last_page(f"/series/{result.series}/history"),
        "/results/{id}/explanation": f"/results/{result.id}/explanation",
        "/attachments/{id}": f"/attachments/{attachment}",
        "/findings/{id}": f"/findings/{finding}",
        "/report": f"/report?project=demo&base={older}&head={newest}",
    }


def _queue_jobs(db, api_url):
    with open_store(db) as store, Client(api_url, make_token(store)) as client:
        client.claim(new_id(), offer())
        for number in range(100):
            submit(client, f"commit{number}")


def api(folder, urls, counts, rounds, only):
    for kind in dict.fromkeys(kind for kind, _ in urls):
        with ExitStack() as stack:
            served = [
                stack.enter_context(
                    serving(folder, "--no-dashboard", "--rate-limit", 0, "--db", urls[kind, n])
                )
                for n in counts
            ]
            clients = [stack.enter_context(Client(addresses["api"])) for addresses in served]
            for count, addresses in zip(counts, served, strict=True):
                if kind == "PostgreSQL":
                    _queue_jobs(urls[kind, count], addresses["api"])
            asked = [routes(client) for client in clients]
            times = {name: ([], []) for name in asked[0] if only in name or name == "/health"}
            for _ in range(rounds + 5):
                for name, sides in times.items():
                    for client, its_routes, side in zip(clients, asked, sides, strict=True):
                        route, _, query = its_routes[name].partition("?")
                        params = dict(parse_qsl(query))
                        start = time.perf_counter()
                        client.request("GET", route, params=params)
                        side.append(time.perf_counter() - start)
        p95 = {
            name: [statistics.quantiles(side[5:], n=20)[-1] * 1e3 for side in sides]
            for name, sides in times.items()
        }
        print(f"\n{kind:32} {counts[0]:>10,} {counts[1]:>10,}   growth  over health  first")
        health = p95["/health"][1]
        for name, (small, large) in p95.items():
            ratios, first = f"{large / small:8.2f} {large / health:12.1f}", times[name][1][0] * 1e3
            print(f"{name:32} {small:7.1f} ms {large:7.1f} ms {ratios} {first:5.0f} ms")
