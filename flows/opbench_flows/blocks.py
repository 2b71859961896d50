"""Reads secrets from Prefect's Secret blocks."""

from opbench_tasks.base.errors import WorkError


def read_block(name: str) -> str:
    # Imported here, so that commands whose secrets are all in the environment need not import
    # Prefect.
    from prefect.blocks.system import Secret
    from prefect.settings import get_current_settings

    if not get_current_settings().api.url:
        raise WorkError(f"block:{name} needs PREFECT_API_URL")
    try:
        return str(Secret.load(name, _sync=True).get())  # type: ignore[call-arg, union-attr]
    except ValueError:
        raise WorkError(f"the Prefect server has no Secret block named {name}") from None
