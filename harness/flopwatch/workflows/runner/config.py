"""A runner's configuration. It alone says which repositories the runner builds from."""

from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator

from flopwatch.core.tomlfile import read_toml, validate
from flopwatch.schemas.fleet import Name


class RunnerConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True)

    server: str = Field(examples=['"https://flopwatch.example.com"'])
    repositories: dict[Name, str] = Field(
        min_length=1, max_length=100, examples=['{my-kernels = "git@example.com:team/my-kernels.git"}']
    )
    backend: str | None = Field(None, examples=['"rocm"'])
    submodules: bool = Field(False, examples=["true"])
    job_hours: float = Field(6, gt=0, le=168, examples=["6"])

    @field_validator("repositories")
    @classmethod
    def _holds_no_secret(cls, repositories: dict[str, str]) -> dict[str, str]:
        for project, url in repositories.items():
            if not url or url.startswith("-"):
                raise ValueError(f"{project} needs a git URL or a path")
            parts = urlsplit(url)
            # The URL is written to the checkout's .git/config, where any kernel could read it.
            if parts.password or (parts.username and parts.scheme in ("http", "https")):
                raise ValueError(
                    f"the URL of {project} holds credentials: use a deploy key or a credential helper"
                )
        return repositories


def read_config(path: Path) -> RunnerConfig:
    """A repository that is a relative path is taken from the file's folder."""
    config = validate(RunnerConfig, read_toml(path), str(path))
    for project, url in config.repositories.items():
        if ":" not in url:
            config.repositories[project] = str((path.parent / Path(url).expanduser()).resolve())
    return config
