"""The frame around every view: navigation, the project, and what to say when the API fails."""

from functools import partial
from types import ModuleType

import streamlit as st

from flopwatch.client import ApiError, Client, Unreachable
from flopwatch.core.errors import FlopwatchError
from flopwatch_dashboard import controls, markup, views, visitor
from flopwatch_dashboard.context import Context
from flopwatch_dashboard.markup import Html, tag


def _welcome(client: Client) -> None:
    markup.title("No results yet")
    steps = {
        "flopwatch run": "builds, checks and times your kernels, or the stock ones",
        "flopwatch import FILE": "brings in the results that you already have",
    }
    markup.table(["Command", "What it does"], [[tag("code", name), does] for name, does in steps.items()])
    if any(client.examples()):
        markup.note("Or look around first, in runs of the stock kernels that were recorded on real hardware.")
        if st.button("Load the recorded history", type="primary"):
            client.load_examples()
            st.rerun()


def _frame(view: ModuleType) -> None:
    st.html(markup.STYLE)
    controls.begin()
    try:
        client = visitor.client()
        if view.VIEW.standalone:
            markup.title(view.VIEW.title)
            view.render(client)
            return
        projects = {project.name: project for project in client.projects()}
        if not projects:
            _welcome(client)
            return
        heading = st.container(horizontal=True, vertical_alignment="center")
        slot = heading.empty()
        slot.html(tag("h2", view.VIEW.title, class_="fw-title"))
        name = next(iter(projects))
        if "id" in st.query_params:  # The page of one thing, which belongs to one project.
            name = asked if (asked := st.query_params.get("project", "")) in projects else name
            st.session_state["last:project"] = name
        else:
            with heading:
                name = controls.choose(
                    "project", "Project", list(projects), remember=True, bare=True, hide_single=True
                )
        view.render(Context(client, projects[name], heading))
        controls.end()
    except Unreachable as error:
        markup.alert(Html(f"{tag('b', 'The API is down.')} {markup.text(markup.sentence(error.message))}"))
        st.button("Try again")
    except FlopwatchError as error:
        if isinstance(error, ApiError) and error.code in ("no_token", "bad_token", "forbidden"):
            visitor.ask_to_sign_in(error)
        else:
            markup.alert(markup.sentence(error.message))


def show() -> None:
    st.set_page_config(page_title="flopwatch", layout="wide")
    pages = {
        name: st.Page(
            partial(_frame, module),
            title=module.VIEW.title,
            url_path=name,
            default=name == "overview",
            visibility="visible" if module.VIEW.listed else "hidden",
        )
        for name, module in views.pages().items()
    }
    st.navigation(list(pages.values()), position="top").run()
