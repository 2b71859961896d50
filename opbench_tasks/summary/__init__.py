"""Puts reports into words, and renders them for a terminal, Markdown or HTML."""
