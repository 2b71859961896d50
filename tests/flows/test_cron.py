import pytest

from opbench_flows.cron import require_one_meaning
from opbench_tasks.base.errors import UsageError


@pytest.mark.parametrize("cron", ["0 3 * * 1-6", "*/5 * * * *", "0 3 1,15 * 1", "0 3 L * *"])
def test_a_schedule_that_both_read_alike_is_taken(cron):
    assert require_one_meaning("night", cron) is None


@pytest.mark.parametrize("cron", ["0 3 */2 * 1-5", "* * */2 * 1-5", "0 3 * * 5L", "0 3 LW * *"])
def test_any_other_is_refused(cron):
    with pytest.raises(UsageError, match=r"^night: .*Prefect"):
        require_one_meaning("night", cron)
