#!/usr/bin/env python3
"""Stages scenarios on the lab, and saves what `candor why` reads there for the tests to replay.

    lab/lab exec crates/why/tests/record.py --candor PATH [NAME...]

A scenario is a manifest with header comments:

    target   what to ask about
    expect   the first finding's code (alternatives joined by |), or Healthy
    mention  text that the first finding must hold
    applied  the last-applied annotation of a Site, which snapshots omit and the replay restores
    mirror   a registry to mirror meanwhile, for which Candor is installed
    first    kubectl arguments to run before the manifest is applied
    then     kubectl arguments to run 15 s after

__NS__ stands for its namespace. Evidence is taken 45 s after the manifest is applied. Each line
printed gives the code found, and the one found with only the `view` role if that differs.
"""

import argparse
import json
import re
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
AT_ONCE, THEN_SECONDS, RECORD_SECONDS = 15, 15, 45


def header(text: str, key: str) -> list[str]:
    return re.findall(rf"^# {key}: (.+)$", text, re.MULTILINE)


def kubectl(*args: str, stdin: str = "", tries: int = 1, check: bool = True) -> str:
    for attempt in range(tries):
        time.sleep(min(attempt, 1))
        done = subprocess.run(
            ["kubectl", *args], input=stdin, capture_output=True, text=True, check=False
        )
        if done.returncode == 0 or not check:
            return done.stdout
    raise RuntimeError(f"kubectl {shlex.join(args)}: {done.stderr.strip()}")


def stage(text: str, namespace: str) -> None:
    kubectl("create", "namespace", namespace)
    kubectl("-n", namespace, "get", "serviceaccount", "default", tries=20)
    kubectl("-n", namespace, "create", "rolebinding", "view", "--clusterrole=view", "--user=viewer")
    for command in header(text, "first"):
        kubectl("-n", namespace, *shlex.split(command))
    # A custom resource is refused until its definition is served.
    kubectl("-n", namespace, "apply", "-f", "-", stdin=text, tries=5)
    applied = time.monotonic()
    time.sleep(THEN_SECONDS)
    for command in header(text, "then"):
        kubectl("-n", namespace, *shlex.split(command))
    time.sleep(max(0, applied + RECORD_SECONDS - time.monotonic()))


def install(candor: str, *flags: str) -> None:
    command = [candor, "install", "--registry=10.90.0.1:5000/candor", "--plain-http", *flags]
    subprocess.run(command, check=True)


def viewer() -> str:
    """A kubeconfig for a user who may only view the scenarios."""
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
    config["users"][0]["user"]["as"] = "viewer"
    return json.dumps(config)


def first_finding(command: list[str]) -> dict[str, str]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        raise RuntimeError(done.stderr.strip())
    report = json.loads(done.stdout)
    state = "Healthy" if report["state"] != "unknown" else "unknown"
    return report["findings"][0] if report["findings"] else {"code": state}


def clean(text: str, namespace: str) -> None:
    objects = ("-n", namespace, "-f", "-")
    if "finalizers:" in text:
        patch = '{"metadata": {"finalizers": null}}'
        kubectl("patch", *objects, "--type=merge", "-p", patch, stdin=text, check=False)
    kubectl("delete", *objects, "--ignore-not-found", "--wait=false", stdin=text, check=False)
    kubectl("delete", "namespace", namespace, "--wait=false", check=False)


def record(scenario: Path, candor: str) -> bool:
    namespace = f"why-{secrets.token_hex(3)}"
    text = scenario.read_text().replace("__NS__", namespace)
    why = [candor, "why", header(text, "target")[0], "-n", namespace, "-o", "json"]
    evidence = HERE / "evidence" / f"{scenario.stem}.json"
    try:
        stage(text, namespace)
        finding = first_finding([*why, "--save", str(evidence)])
        with tempfile.NamedTemporaryFile("w") as config:
            print(viewer(), file=config, flush=True)
            viewed = first_finding([*why, "--kubeconfig", config.name])["code"]
    except RuntimeError as error:
        print(f"FAILED {scenario.stem}: {error}", flush=True)
        return False
    finally:
        clean(text, namespace)
    # Fixed names keep a new recording close to the last, and name no real registry.
    saved = evidence.read_text().replace(namespace, "scenario")
    evidence.write_text(re.sub(r"\b(docker|registry\.k8s)\.io\b", "registry.example", saved))

    expected = header(text, "expect")[0].replace("Healthy", "Healthy|unknown").split("|")
    mentions = [json.dumps(mention)[1:-1] for mention in header(text, "mention")]
    right = finding["code"] in expected and all(it in json.dumps(finding) for it in mentions)
    aside = "" if viewed == finding["code"] else f" (viewer: {viewed})"
    print(f"{'right' if right else 'WRONG'} {scenario.stem}: {finding['code']}{aside}", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--candor", required=True, metavar="PATH")
    args = parser.parse_args()
    if kubectl("config", "current-context", check=False).strip() != "lab":
        parser.error("scenarios break things on purpose; run this under `lab/lab exec`")
    folder = HERE / "scenarios"
    scenarios = [folder / f"{name}.yaml" for name in args.names] or sorted(folder.glob("*.yaml"))
    mirrored = [name for it in scenarios for name in header(it.read_text(), "mirror")]
    try:
        if mirrored:
            install(args.candor, "--mirror", *(f"--mirror-upstream={name}" for name in mirrored))
        with ThreadPoolExecutor(AT_ONCE) as pool:
            results = list(pool.map(lambda scenario: record(scenario, args.candor), scenarios))
    finally:
        if mirrored:
            install(args.candor, "--no-mirror")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
