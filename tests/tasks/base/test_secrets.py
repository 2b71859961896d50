import pytest

from opbench_tasks.base.secrets import holds_a_secret, masked, masked_within


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("HF_TOKEN", "hf_hunter2", "401 for hf_hunter2!"),
        ("PGPASSWORD", "hunter2/ +", "escaped as hunter2%2F%20%2B"),
        ("PGPASSWORD", "my hunter2!", "in a name as op_myhunter2!_cpu, or a label as my_hunter2"),
        ("PGPASSWORD", "hunter2'\"", "in a list as " + str(["hunter2'\""])),
        ("MY_KEY", "hunter2hunter2", "cut at hunter2hun"),
        ("PREFECT_API_AUTH_STRING", "admin:hunter2", "password hunter2"),
        ("SLACK_WEBHOOK_URL", "https://host/services/T0/hunter2", "POST /services/T0/hunter2"),
        ("DATABASE_URL", "postgresql://me:hunter2@host/db", "wrong password hunter2"),
        ("PIP_INDEX_URL", "https://host/Hunter2hunter2hunter2/simple", "/Hunter2hunter2hunter2/"),
        ("SSH_PRIVATE_KEY", "-----\nhunter2hunter2hunter2\n-----", "line hunter2hunter2hunter2 is"),
        ("UNRELATED", "", "at https://hunter2@host, ftp://me:hunter2@host and /a?token=hunter2"),
    ],
)
def test_a_secret_is_masked_in_the_forms_that_it_takes(monkeypatch, name, value, text):
    monkeypatch.setenv(name, value)
    assert "hunter2" not in masked(text) and "****" in masked(text)


def test_a_password_of_netrc_is_masked(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine host login me password hunter2\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert masked("it is hunter2.") == "it is ****."


def test_switches_paths_and_users_are_no_secrets(monkeypatch, tmp_path):
    plain = {"TOKENIZERS_PARALLELISM": "disabled", "DISPATCH_KEY": "AutogradCPU"}
    plain |= {"HF_TOKEN_PATH": str(tmp_path), "AWS_ACCESS_KEY_ID": "opbench"}
    plain |= {
        "TORCH_COMPILE_CACHE_KEY_TAG": "nightly-2",
        "A": "https://host/Llama3Model70bInstruct/",
    }
    for name, value in plain.items():
        monkeypatch.setenv(name, value)
    text = " ".join([*plain.values(), "git+ssh://git@host/a.git@main", "curl a?token=$TOKEN"])
    assert masked(text) == text and not holds_a_secret(text)


def test_an_answer_keeps_the_paths_and_words_that_a_poor_password_is_part_of(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing1")
    monkeypatch.setenv("POSTGRES_PASSWORD", "pytorch")
    (folder := tmp_path / "testing1").mkdir()
    reply = {"file": str(folder), "params": ["is testing1", "pytorch"]}
    assert masked_within(reply) == {"file": str(folder), "params": ["is ****", "pytorch"]}
