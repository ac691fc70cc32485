"""What a view is given: the visitor's client, the project, and ways to link to other views."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import BaseModel
from streamlit.delta_generator import DeltaGenerator

from flopwatch.client import Client
from flopwatch.core.csvtext import to_csv
from flopwatch.core.formatting import format_shape
from flopwatch.schemas import DeviceStatus, Group, ProjectView, SeriesView, StoredResult
from flopwatch_dashboard.markup import Html, badge, join, tag

GROUP_FIELDS = ("device", "op", "dtype", "protocol", "origin")


@dataclass(frozen=True)
class Context:
    """It lasts for one drawing of a view."""

    client: Client
    project: ProjectView
    heading: DeltaGenerator

    @cached_property
    def groups(self) -> list[Group]:
        return list(self.client.groups(project=self.project.name))

    @cached_property
    def devices(self) -> list[DeviceStatus]:
        return list(self.client.devices(project=self.project.name))

    def of(self, project: str) -> "Context":
        """For the project that a result or a run turns out to belong to."""
        if project == self.project.name:
            return self
        return replace(self, project=next(each for each in self.client.projects() if each.name == project))

    def _query(self, params: Mapping[str, object]) -> dict[str, Any]:
        named = {"project": self.project.name, **params}
        return {name: value for name, value in named.items() if value is not None}

    def url(self, view: str, **params: object) -> str:
        return f"{view}?{urlencode(self._query(params), doseq=True)}"

    def link(self, label: object, view: str, **params: object) -> Html:
        return tag("a", label, href=self.url(view, **params))

    def history_link(self, label: object, of: StoredResult | SeriesView, **params: object) -> Html:
        group = {name: getattr(of, name) for name in GROUP_FIELDS}
        return self.link(
            label, "history", **group, shape=format_shape(of.shape), variant=of.variant, **params
        )

    def forge_link(self, label: object, *route: str) -> Html:
        """A link to the project's forge, or the label alone if it has none on the web."""
        forge = self.project.forge_url
        if not forge or not forge.startswith(("https://", "http://")):
            return join(label)
        href = "/".join([forge.rstrip("/"), *(quote(part, safe="") for part in route)])
        return tag("a", label, href=href, target="_blank", rel="noopener noreferrer")

    def commit(self, sha: str | None, *, dirty: bool = False) -> Html:
        if sha is None:
            return tag("span", "no commit", class_="fw-dim")
        link = self.forge_link(tag("code", sha[:8]), "commit", sha)
        return join(link, badge("dirty", "warn") if dirty else None)

    def offer_csv(self, name: str, rows: Iterable[BaseModel | Mapping[str, Any]]) -> None:
        """The view's export, beside its title."""
        kept = list(rows)
        self.heading.download_button(
            "CSV",
            lambda: to_csv(kept),
            f"{name}.csv",
            "text/csv",
            on_click="ignore",
            icon=":material/download:",
        )
