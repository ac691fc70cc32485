from dataclasses import asdict
from typing import Annotated

import typer

from flopwatch.backends import all_backends, get_backend
from flopwatch.cli import options
from flopwatch.cli.output import emit_json, print_table, say
from flopwatch.core.console import warn
from flopwatch.measure.doctor import diagnose

_ESSENTIAL = ("device", "baseline", "compiler")


def command(
    backend: options.BackendOption = None,
    device: options.DeviceOption = 0,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="On an AMD GPU, try all that the rocm backend assumes.")
    ] = False,
    as_json: options.JsonOption = False,
) -> int:
    """Show the device, compiler, baseline and profiler of each backend: found, or how to get them."""
    if self_test:
        return _self_test(device, as_json)
    chosen = get_backend(backend)
    checks = [
        {"backend": each.name, **asdict(check)}
        for each in ([chosen] if backend else all_backends())
        for check in diagnose(each, device, open_device=bool(backend) or each.present())
    ]
    ready = all(
        check["found"] for check in checks if check["backend"] == chosen.name and check["name"] in _ESSENTIAL
    )
    if as_json:
        emit_json({"backend": chosen.name, "ready": ready, "checks": checks})
    else:
        rows = ([c["backend"], c["name"], "found" if c["found"] else "missing", c["detail"]] for c in checks)
        print_table(["backend", "part", "state", "detail"], rows)
        say(f"\nflopwatch run {'is ready for' if ready else 'cannot yet use'} the {chosen.name} backend.")
    return 0 if ready else 3


def _self_test(device: int, as_json: bool) -> int:
    from flopwatch.selftest import self_test

    show = warn if as_json else say
    checks, path = self_test(
        device, lambda c: show(f"{'held  ' if c.found else 'FAILED'}  {c.name}: {c.detail}")
    )
    if as_json:
        emit_json({"checks": [asdict(check) for check in checks], "report": path})
    else:
        say(f"\nAttach this report to a bug: {path}")
    # If the first fails, nothing else could be tried.
    return 3 if not checks[0].found else 0 if all(check.found for check in checks) else 1
