import pytest

from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.roofline import roofline


@pytest.mark.parametrize(
    ("facts", "direction", "expected"),
    [
        ({}, "forward", ("memory", 50)),
        ({"flops": 8_000_000, "limit_gflop_per_s": 100}, "forward", ("compute", 80)),
        ({"flops": 1_000_000, "limit_gflop_per_s": 100}, "forward", ("memory", 50)),
        ({"overhead_us": 60}, "forward", ("dispatch", 50)),
        ({"overhead_us": 60}, "backward", ("autograd", 50)),
        ({"bytes_moved": 0}, "forward", ("dispatch", None)),
        ({"overhead_us": 60, "launch_us": 70}, "forward", ("memory", 50)),
        ({"launch_us": 120}, "forward", ("dispatch", 50)),
        ({"limit_gb_per_s": None}, "forward", (None, None)),
    ],
)
def test_what_bounds_a_case(facts, direction, expected):
    found = Measurement("ok", **{"bytes_moved": 1_000_000, "limit_gb_per_s": 20} | facts)
    columns = roofline(found, 100, direction)
    assert (columns["bound"], columns["limit_percent"]) == expected
