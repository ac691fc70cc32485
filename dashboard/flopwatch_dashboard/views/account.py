"""Signing in and out."""

import streamlit as st

from flopwatch.client import Client
from flopwatch_dashboard import markup, views, visitor

VIEW = views.View("Account", 90, listed=not visitor.is_local(), standalone=True)


def render(client: Client) -> None:
    if visitor.token() is None:
        visitor.sign_in_form()
        return
    caller = client.caller()
    markup.facts({"Signed in as": caller.name, "Scopes": ", ".join(caller.scopes)})
    if not visitor.is_local():
        st.button("Sign out", on_click=visitor.sign_out)
