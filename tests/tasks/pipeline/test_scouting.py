import pytest

from opbench_tasks.base.cases import Selection
from opbench_tasks.pipeline.scouting import pools_to_ask
from opbench_tasks.settings.model import Settings


@pytest.mark.parametrize(
    ("source", "declared", "wanted", "is_asked"),
    [
        ("if torch.cuda.is_available(): pass", {"cpu"}, (), True),
        ("if torch.cuda.is_available(): pass", {"cpu"}, ("cpu",), False),
        ("devices = ['cuda'] if HAS_CARD else []", {"cpu"}, (), True),
        ("devices = ['cpu', 'cuda']", {"cpu", "cuda"}, (), False),
        ("devices = ['cpu']  # Not yet for cuda.", {"cpu"}, (), False),
    ],
)
def test_which_suites_get_the_gpu_pool_asked(tmp_path, source, declared, wanted, is_asked):
    (tmp_path / "b.py").write_text(source)
    files, pools = [str(tmp_path / "b.py")], Settings().pools
    asked = pools_to_ask(files, declared, pools, Selection(devices=wanted))
    assert asked == (["opbench-gpu"] if is_asked else [])
