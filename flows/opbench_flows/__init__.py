"""Prefect flows and deployments, which are thin wrappers around the stages in opbench_tasks."""
