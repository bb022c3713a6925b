"""Tells the front which packages a model needs, and runs none of the model's code.

It is a script of its own, as it runs before anything is installed. Its arguments are the model's
folder, its saved file, which is empty for a class, and its server. `native/needs.rs` reads what it
prints.
"""

import importlib
import json
import os
import re
import struct
import sys
from importlib.util import find_spec
from typing import Any, Dict, Iterator, List, Optional, Sequence, Set

MODULES = ("numpy", "pandas", "sklearn", "joblib", "xgboost", "yaml", "seldon_core")
PICKLES = (".joblib", ".pkl", ".pickle", ".sav")
# How joblib may have compressed a file, by its first bytes.
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", b"]\0\0": "lzma"}
# What shows that a scikit-learn model takes DataFrames.
MARKS_OF_FRAMES = (b"feature_names_in_", b"pandas.", b"xgboost.sklearn")
MAX_DEPTH = 3
CHUNK, OVERLAP = 1 << 20, 256

IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
# The key, at most a memo and a frame, and then a string in any of pickle's forms.
SKLEARN = re.compile(
    rb"_sklearn_version.{0,14}?(?:[\x8cU](.)|X(.)\0\0\0)(\d+\.\d[\w.+]*)", re.DOTALL
)
XGBOOST_JSON = re.compile(rb'"version":\s*\[\s*(\d+),\s*(\d+)')
XGBOOST_BINARY_JSON = re.compile(rb"\x07version\[(?:#L.{8})?i(.)i(.)", re.DOTALL)


def chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        start = file.read(8)
        file.seek(0)
        if start.startswith(b"x"):
            stream = importlib.import_module("zlib").decompressobj()
            for packed in iter(lambda: file.read(CHUNK >> 6), b""):
                yield stream.decompress(packed)
            return
        source: Any = file
        for magic, module in COMPRESSIONS.items():
            if start.startswith(magic):
                source = importlib.import_module(module).open(file)
        yield from iter(lambda: source.read(CHUNK), b"")


def scan(path: str, uses: Set[str], marks_of_frames: Sequence[bytes] = ()) -> Dict[str, str]:
    """Gives the versions that saved a file. joblib puts raw arrays amid its pickle's opcodes."""
    saved: Dict[str, str] = {}
    window = b""
    for chunk in chunks(path):
        window = window[-OVERLAP:] + chunk
        for found in SKLEARN.finditer(window):
            length = ord(found[1] or found[2])
            if len(found[3]) >= length:
                saved.setdefault("sklearn", found[3][:length].decode())
        for found in XGBOOST_JSON.finditer(window):
            saved["xgboost"] = f"{int(found[1])}.{int(found[2])}"
        for found in XGBOOST_BINARY_JSON.finditer(window):
            saved["xgboost"] = f"{ord(found[1])}.{ord(found[2])}"
        if b"xgboost.sklearn" in window or b"xgboost.core" in window:
            uses.add("xgboost")
        if any(mark in window for mark in marks_of_frames):
            uses.add("pandas")
    return saved


def old_xgboost_version(path: str) -> Optional[str]:
    """The binary format from before 2.1 begins with a struct, which holds 0.0 before 1.0."""
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith(b"binf"):
        start = start[4:]
    if start.lstrip().startswith(b"{") or len(start) < 28:
        return None
    major, minor = struct.unpack_from("<II", start, 20)
    return f"{major}.{minor}" if major <= 3 and minor < 10 else None


def own_files(folder: str, depth: int = 0) -> Iterator[str]:
    if depth > MAX_DEPTH or not os.access(folder, os.R_OK | os.X_OK):
        return
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if depth and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "node_modules":
            continue
        if entry.is_dir():
            yield from own_files(entry.path, depth + 1)
        elif entry.is_file() and os.access(entry.path, os.R_OK):
            yield entry.path


def read_class(folder: str, uses: Set[str]) -> Dict[str, str]:
    """Of the pickles beside a class, only those that its code names count."""
    files = list(own_files(folder))
    sources: List[bytes] = []
    for path in files:
        if path.endswith(".py"):
            with open(path, "rb") as file:
                sources.append(file.read())
    text = b"\n".join(sources).replace(b"\xef\xbb\xbf", b"")
    for package, packages in IMPORT.findall(text):
        uses.update(name.decode() for name in re.findall(rb"(?:^|,)\s*(\w+)", package or packages))
    versions = {
        scan(path, set()).get("sklearn")
        for path in files
        if path.endswith(PICKLES) and os.fsencode(os.path.basename(path)) in text
    }
    known = [version for version in versions if version]
    return {"sklearn": known[0]} if len(known) == 1 else {}


def location(module: str) -> Optional[str]:
    """The folder in which the interpreter has a package."""
    spec = find_spec(module)
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


def main(folder: str, file: str, server: str) -> None:
    uses: Set[str] = set()
    marks = MARKS_OF_FRAMES if server == "SKLEARN_SERVER" else ()
    saved = scan(file, uses, marks) if file else read_class(folder, uses)
    if server == "XGBOOST_SERVER":
        version = old_xgboost_version(file) or saved.get("xgboost")
        saved = {"xgboost": version} if version else {}
    elif "xgboost" not in uses:
        saved.pop("xgboost", None)
    present = {module: location(module) for module in MODULES}
    report = {
        "saved": saved,
        "uses": sorted(uses),
        "present": {module: place for module, place in present.items() if place},
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
