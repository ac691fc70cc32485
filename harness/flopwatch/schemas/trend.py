"""The documents of trends: many series' geometric mean over commits, and each series' recent course."""

from datetime import datetime

from pydantic import Field

from flopwatch.schemas import Document, LatestResult


class TrendPoint(Document):
    commit: str
    index: float = Field(description="the chained geometric mean of speed; 1 at the oldest commit")
    ratio: float | None = Field(description="the geometric mean of the ratios to the main baseline")
    series: int = Field(description="how many have a speed at this commit")
    shared: int = Field(description="how many of those have one at the point before too")
    change: float | None = Field(description="`index` over that of the point before; null if none is shared")
    order: int = Field(description="the commit's place in the branch")
    subject: str | None
    committed_at: datetime | None


class SeriesTrend(LatestResult):
    """A series' latest result, and its course over the window: its device's newest commits with results."""

    speeds: list[float | None] = Field(
        [], description="one for each commit of the window, oldest first: the rate, else launches a second"
    )
    change: float | None = Field(None, description="its speed over the one before it in the window")
    window_change: float | None = Field(None, description="its speed over its first in the window")
    commits_behind: int | None = Field(
        None, description="how many commits of the window came after its last; null if it has none there"
    )
