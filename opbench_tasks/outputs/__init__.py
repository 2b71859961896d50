"""Where a report goes: the posts and the dashboard."""
