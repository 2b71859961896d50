import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import UsageError
from opbench_tasks.pipeline.sharding import make_shards
from opbench_tasks.settings.model import Pool


def case(number, op, device):
    return Case(str(number), "name", op, device, "forward", "short", {}, "file", "config")


@given(
    st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from(["cpu", "cuda", "mps"]))),
    st.integers(1, 4),
)
def test_each_case_lands_in_one_shard_of_its_devices_pool(drawn, count):
    cases = [case(number, *pair) for number, pair in enumerate(drawn)]
    pools = {"c": Pool(devices="cpu", shards=count), "g": Pool(devices="cuda,mps")}
    shards = make_shards(cases, pools, {}, {})
    batches = [(shard.pool, batch) for shard in shards for batch in shard.batches]
    assert sorted(int(c.case_id) for _, b in batches for c in b.cases) == list(range(len(cases)))
    assert all(c.device in pools[pool].devices for pool, b in batches for c in b.cases)
    assert len({batch.number for _, batch in batches}) == len(set(drawn))
    assert [shard.number for shard in shards] == list(range(len(shards)))
    cpu_ops = {op for op, device in drawn if device == "cpu"}
    assert sum(shard.pool == "c" for shard in shards) == min(count, len(cpu_ops))


def test_pools_of_one_device_each_time_it_unless_one_machine_runs_them_all():
    cases, pools = [case(0, "a", "cpu")], dict.fromkeys(["x86", "arm"], Pool(devices="cpu"))
    shards = make_shards(cases, pools, {}, {})
    assert [(s.pool, s.batches[0].number) for s in shards] == [("x86", 0), ("arm", 1)]
    assert [shard.pool for shard in make_shards(cases, pools, {})] == ["x86"]


def test_shards_follow_past_durations_and_the_number_of_workers():
    cases, pools = [case(n, op, "cpu") for n, op in enumerate("abcd")], {"p": Pool(devices="cpu")}

    def shards(workers, **seconds):
        durations_s = {f"p/short/cpu/{op}": s for op, s in seconds.items()}
        made = make_shards(cases, pools, durations_s, {"p": workers})
        return sorted("".join(batch.op for batch in shard.batches) for shard in made)

    assert shards(1) == shards(0) == ["abcd"]
    assert shards(2) == ["ac", "bd"]
    assert shards(2, a=1, b=9, c=1) == ["acd", "b"]
    assert shards(1, a=800, b=800, c=1, d=1) == ["ac", "bd"]  # For a worker that may yet come.
    large = make_shards([case(n, "a", "cpu") for n in range(1000)], pools, {}, {"p": 2})
    assert [len([*shard.cases()]) for shard in large] == [500, 500]


def test_a_device_that_no_pool_takes_is_refused():
    with pytest.raises(UsageError, match="no pool takes the device 'cuda'"):
        make_shards([case(0, "a", "cuda")], {"c": Pool(devices="cpu")}, {})
