"""Parses targets as users write them: as a table in the settings, or as a command-line argument."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.secrets import REFERENCE, holds_a_secret, is_secret
from opbench_tasks.measure.target import Target
from opbench_tasks.targets.trees import anchored_tree, is_anchored_tree, tree_target

Name = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Name, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Absolute = Callable[[str], str]

_REQUIREMENT = re.compile(r"torch$|[\w.-]+(\[.*\])? *([<>~!=]=|[<>@])|[\w+]+://")
SECRET_REFUSED = (
    "holds a secret, which would reach the store and logs: put it in ~/.netrc, or in an "
    'environment variable on the worker, and write "env:NAME" as the index or env value'
)


class TargetEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    python: Name | None = None
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], str] = {}
    threads: int | None = Field(None, ge=1)
    packages: Texts = ()
    checkouts: Texts = ()
    requirements: Texts = ()
    index: Name | None = None
    extra_indexes: Texts = ()
    pre: bool = False
    build: Name | None = None
    build_folder: Name | None = None
    imports: Texts = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.requirements and (self.index or self.extra_indexes or self.pre):
            raise ValueError(
                "index, extra_indexes and pre apply only to a target that has requirements"
            )
        for name, value in self.env.items():
            # It only names a variable or a file.
            is_named = REFERENCE.fullmatch(value) or value.startswith("/")
            if holds_a_secret(value) or (is_secret(name, value) and not is_named):
                raise ValueError(f"env.{name} {SECRET_REFUSED}")
        for key in "index", "extra_indexes", "requirements", "build":
            if holds_a_secret(str(getattr(self, key))):
                raise ValueError(f"{key} {SECRET_REFUSED}")
        return self

    @property
    def may_name_secrets(self) -> list[str]:
        return [*self.env.values(), self.index or "", *self.extra_indexes]

    def anchored(self, absolute: Absolute) -> "TargetEntry":
        def url(index: str) -> str:
            is_path = "://" not in index and not REFERENCE.fullmatch(index)
            return Path(absolute(index)).as_uri() if is_path else index

        paths: dict[str, object] = {
            "python": self.python and absolute(self.python),
            "checkouts": tuple(map(absolute, self.checkouts)),
            "requirements": tuple(absolute(r) if _is_path(r) else r for r in self.requirements),
            "index": self.index and url(self.index),
            "extra_indexes": tuple(map(url, self.extra_indexes)),
            "build_folder": self.build and absolute(self.build_folder or "."),
        }
        if (folders := self.env.get("PYTHONPATH")) and not REFERENCE.fullmatch(folders):
            joined = os.pathsep.join(map(absolute, filter(None, folders.split(os.pathsep))))
            paths["env"] = self.env | {"PYTHONPATH": joined}
        return self.model_copy(update=paths)


def anchored_name(name: str, entries: Mapping[str, TargetEntry], absolute: Absolute) -> str:
    """Rewrite a target name so that it means the same from any working folder.

    Paths become absolute, and a git ref is tied to the current repository. The name is read as a
    git ref only if it is not a configured target, a requirement or a Python environment.
    """
    is_requirement = _REQUIREMENT.match(name) and "@{" not in name
    if name in entries or name in ("current", "none") or is_requirement or is_anchored_tree(name):
        return name
    path = Path(absolute(name))
    is_program = path.is_file() or (path / "bin" / "python").exists()
    if not is_program and (tree := anchored_tree(name.rstrip("/"), absolute("."))):
        return tree
    return str(path) if _is_path(name) or path.exists() else name


def named_target(name: str | None, entries: Mapping[str, TargetEntry]) -> Target:
    if name and name in entries:
        return Target(name=name, **entries[name].model_dump())
    if name is None or name == "current":
        return Target()
    if is_anchored_tree(name):
        return tree_target(name)
    if not _is_path(name) and holds_a_secret(name):
        raise UsageError(f"the target {SECRET_REFUSED}")
    if _REQUIREMENT.match(name):
        return Target(name, requirements=(name,))
    if name.endswith(".whl"):
        if not Path(name).is_file():
            raise UsageError(f"the wheel {name} does not exist")
        return Target(Path(name).name, requirements=(name,))
    if _is_path(name):
        return Target(name, name)
    raise UsageError(
        f"{unknown('target', name, [*entries, 'current'])}. A target is a name under [targets], "
        "a path such as ./.venv, a requirement such as torch==2.13.0, or in a git repository a "
        "ref or `.`"
    )


def _is_path(text: str) -> bool:
    return not _REQUIREMENT.match(text) and (os.sep in text or text.endswith(".whl"))
