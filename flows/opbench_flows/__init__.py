"""Prefect flows and deployments: thin callers of the stages in opbench_tasks."""
