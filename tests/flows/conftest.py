import pytest
from prefect.blocks.system import Secret

from infra.trial_stack import reaching, trial_stack


@pytest.fixture(scope="session")
def stack(s3_program, tmp_path_factory, alive):
    """What `make up` starts. Each test deploys its own settings and store to it."""
    s3_program("minio")
    with trial_stack(tmp_path_factory.mktemp("stack"), "minio") as stack:
        yield stack
        pids = [process.pid for process in stack.running().values()]
    assert pids and not any(map(alive, pids))


@pytest.fixture
def on_stack(stack, opbench):
    """Runs a command in this process, on the stack and a store of that name. Gives its output."""

    def run(*arguments, store, status=0):
        env = {name: value for name, value in stack.env.items() if name.startswith("AWS_")}
        with reaching(stack):
            done = opbench(*arguments, f"--store=s3://opbench/{store}", status=status, env=env)
        return done.stdout

    return run


@pytest.fixture
def deploy(stack, on_stack):
    def run(config, store):
        stack.let_workers_into(store)
        (stack.folder / "trial.toml").write_text(f"compact_cron = 'none'\n{config}")
        return on_stack("deploy", f"--config={stack.folder}/trial.toml", store=store)

    return run


@pytest.fixture
def save_secret(stack):
    def save(name, value):
        with reaching(stack):
            Secret(value=value).save(name)

    return save
