"""Vega-Lite charts and HTML, shared by the dashboard and the HTML report."""
