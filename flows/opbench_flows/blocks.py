"""Secrets that are kept in Prefect."""

from opbench_tasks.base.errors import WorkError


def read_block(name: str) -> str:
    # Here, so that a command whose secrets are all in the environment is spared importing Prefect.
    from prefect.blocks.system import Secret
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        raise WorkError(f"block:{name} needs PREFECT_API_URL")
    try:
        return str(Secret.load(name, _sync=True).get())  # type: ignore[call-arg, union-attr]
    except ValueError:
        raise WorkError(f"the Prefect server has no Secret block named {name}") from None
