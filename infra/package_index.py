"""A package index in a folder, from which tests and benchmarks install their builds."""

import zipfile
from collections.abc import Mapping
from pathlib import Path


class Index:
    def __init__(self, folder: Path) -> None:
        self.folder, self.url = folder, folder.as_uri()

    def add(
        self,
        name: str,
        version: str,
        source: str,
        requires: str | None = None,
        files: Mapping[str, str] | None = None,
    ) -> Path:
        """Add a wheel with one module, whose code is `source`, and return the wheel's path."""
        wheel = self.folder / name.replace("_", "-") / f"{name}-{version}-py3-none-any.whl"
        wheel.parent.mkdir(parents=True, exist_ok=True)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        info = {
            "METADATA": f"{metadata}Requires-Dist: {requires}\n" if requires else metadata,
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        contents = {f"{name}-{version}.dist-info/{file}": text for file, text in info.items()}
        with zipfile.ZipFile(wheel, "w") as archive:
            for file, text in {f"{name}.py": source, **contents, **(files or {})}.items():
                archive.writestr(file, text)
        links = [f'<a href="{file.name}">{file.name}</a>' for file in wheel.parent.glob("*.whl")]
        (wheel.parent / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
        return wheel
