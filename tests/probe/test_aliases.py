from opbench_probe.base.aliases import config_aliases, real_variant, variant_alias


def test_a_variants_alias_finds_it_and_never_another():
    names = ["plain", "fast one", "fast two"]
    assert variant_alias("fast two", "fast ****", names) == "fast ****_2of2"
    assert real_variant("fast ****_2of2", names) == "fast two"
    assert real_variant("fast ****_2of2", ["fast on a GPU", *names]) == "fast ****_2of2"
    assert real_variant("fast ****", names[:2]) == "fast one"


def test_a_configs_alias_depends_on_all_but_the_hidden_texts():
    def aliases(*identities):
        return [*config_aliases(dict(enumerate(identities)), hidden=0b10).values()]

    assert aliases(["op", "a"], ["op", "b"]) == aliases(["op", "c"], ["op", "d"])
    assert len({*aliases(["op", "a"], ["op", "b"], ["other", "a"]), *aliases(["op", "a"])}) == 4
