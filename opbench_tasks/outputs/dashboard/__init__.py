"""A track as one web page, which needs no server and loads nothing."""
