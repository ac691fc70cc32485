"""The document of `flopwatch explain`, and of its route."""

from typing import Literal

from pydantic import Field

from flopwatch.schemas import Document, StoredResult

Cause = Literal[
    "bank_conflicts",
    "uncoalesced_loads",
    "spills",
    "too_few_tiles",
    "launch_overhead",
    "l2_reuse",
    "global_loads",
    "lds_to_registers",
    "math",
]


class Limit(Document):
    cause: Cause
    title: str
    share: float = Field(description="an estimate of the launch's time that it accounts for; causes overlap")
    evidence: list[str]
    remedy: str
    rung: str | None = Field(description="the stock variant that shows the remedy")


class MetricRow(Document):
    name: str
    label: str
    unit: str
    reading: str
    value: float | None
    baseline_value: float | None
    note: str | None = Field(description="why a value is null")


class RooflinePoint(Document):
    name: str
    flops_per_byte: float
    tflops: float
    bytes_from: Literal["counters", "problem"] = Field(description="problem: the least that must be moved")
    side: Literal["compute", "memory"]
    share_of_roof: float


class Roofline(Document):
    peak_tflops: float
    peak_bytes_per_s: float
    ridge_flops_per_byte: float
    points: list[RooflinePoint] = Field(description="the variant, then its main baseline")


class Explanation(Document):
    result: StoredResult
    summary: str
    limits: list[Limit] = Field(description="the likeliest first")
    metrics: list[MetricRow]
    roofline: Roofline | None = Field(description="null where the device's peaks are unknown")
    notes: list[str]
