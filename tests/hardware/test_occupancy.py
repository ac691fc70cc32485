import pytest

from flopwatch.hardware.occupancy import Occupancy, occupancy


@pytest.mark.parametrize(
    ("arch", "use", "expected"),
    [
        ("gfx942", {"vgprs": 92, "agprs": 64}, (3, "vgprs", None)),
        ("gfx950", {"vgprs": 256}, (2, "vgprs", None)),
        ("gfx950", {"vgprs": 253, "agprs": 1}, (1, "vgprs", None)),
        ("gfx942", {"vgprs": 64}, (8, "hardware", None)),
        ("gfx942", {"vgprs": 65}, (7, "vgprs", None)),
        ("gfx942", {"vgprs": 4, "sgprs": 102}, (7, "sgprs", None)),
        ("gfx942", {"vgprs": 32, "lds_bytes": 32768, "threads": 256}, (2, "lds", 2)),
        # 32 KiB round up to 26 granules, of which only four fit.
        ("gfx950", {"vgprs": 32, "lds_bytes": 32768, "threads": 256}, (4, "lds", 4)),
        ("gfx942", {"vgprs": 32, "lds_bytes": 65537, "threads": 256}, (0, "lds", 0)),
        ("gfx942", {"vgprs": 32, "lds_bytes": None, "threads": 256}, (8, "hardware", 8)),
        ("sm_90", {"vgprs": 168, "threads": 384}, (3, "vgprs", 1)),
        ("sm_90", {"vgprs": 32, "threads": 32}, (8, "workgroups", 32)),
        ("sm_90", {"vgprs": 32, "lds_bytes": 114 * 1024, "threads": 128}, (1, "lds", 1)),
    ],
)
def test_occupancy_and_its_limiter(arch, use, expected):
    assert occupancy(arch, **use) == Occupancy(*expected)


def test_an_unknown_arch_has_none():
    assert occupancy("gfx1100", vgprs=32) is None
