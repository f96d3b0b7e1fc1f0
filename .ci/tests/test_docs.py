"""The manual's pages can be found, its links lead somewhere, and its walk-throughs work."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from surface import INTERFACES, ROOT

import memlane

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def listings(language, text=None):
    return re.findall(rf"```{language}\n(.*?)```", text or "".join(PAGES.values()), re.DOTALL)


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(text):
    headings = re.findall(r"^#+ (.*)", prose(text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    listed = PAGES[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in listed] == []


def test_every_link_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(text)):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_commands_in_examples_have_their_flags():
    takes = {}
    for name, says in INTERFACES["commands"](ROOT):
        takes.setdefault(name, {"--help"}).add(says.split()[1])
    script = "".join(listings("sh")).replace("\\\n", "")
    lines = re.findall(r"^(?:\w+=\S+ )*(?:bin/)?(memlane[ -][^#|&\n]*)", script, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command = max((name for name in takes if f"{line} ".startswith(f"{name} ")), key=len)
        assert command != "memlane", line
        assert set(re.findall(r" (--?[a-z][\w-]*)", line)) <= takes[command], line


def test_chart_values_in_examples_and_in_prose_exist():
    def keys(tree, path):
        for key, inner in tree.items() if isinstance(tree, dict) else ():
            yield from [f"{path}.{key}", *keys(inner, f"{path}.{key}")]

    values = {fact.name for fact in INTERFACES["chart"](ROOT)}
    known = re.compile("|".join(re.escape(value).replace(r"\*", "[^.]+") for value in values))
    flags = re.findall(r"--set '?([\w.\[\]]+)=", "".join(PAGES.values()))
    named = r"`((?:node|gateway|operator|dashboard|telemetry)\.(?!json`)[\w.]+)[=`]"
    flags += re.findall(named, prose("".join(PAGES.values())))
    # The chart takes any resource under requests and limits.
    flags = [re.sub(r"(\.requests|\.limits)\..*", r"\1", flag) for flag in flags]
    used = ["values." + re.sub(r"\[\d+]", "[]", flag) for flag in flags]
    for listing in listings("yaml"):
        tree = next(yaml.safe_load_all(listing))
        if isinstance(tree, dict) and all(f"values.{key}" in values for key in tree):
            used += keys(tree, "values")
    assert len(used) > 10
    assert [key for key in used if not known.fullmatch(key)] == []


def test_policies_in_examples_are_accepted():
    policies = listings("yaml", PAGES[ROOT / "docs/policy.md"])
    policies += [listing for listing in listings("yaml") if "kind: OffloadPolicy" in listing]
    assert len(policies) > 2
    with memlane.local(calibrate=False) as node:
        for policy in policies:
            set_policy = [ROOT / "bin/memlane", "policy", "set", "default", "-f", "-", "-o", "json"]
            stored = subprocess.check_output(
                [*set_policy, "--admin-socket", node.admin_socket], input=policy.encode()
            )
            assert json.loads(stored)["delivery"]


def follow(page, script):
    """Saves the page's files, each named in its first line, and runs `script` beside them."""
    # Not pytest's directory, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as output:
        for listing in listings("(?:python|proto)", page):
            Path(home, listing.split()[1]).write_text(listing)
        path = [str(Path(sys.executable).parent), str(ROOT / "bin"), os.environ["PATH"]]
        env = {"PATH": os.pathsep.join(path), "HOME": home, "XDG_RUNTIME_DIR": home}
        with subprocess.Popen(
            ["bash", "-ec", script], cwd=home, env=env, stdout=output, start_new_session=True
        ) as shell:
            try:
                status = shell.wait(240)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        printed = output.read()
        assert status == 0, printed
        return printed


def test_the_quick_start_works():
    page = PAGES[ROOT / "docs/quickstart.md"]
    script = "".join(listings("sh", page))
    promised = re.findall(r"python client.py +# (.*)", script)
    assert re.findall(r"\d+ means, .*", follow(page, script)) == promised != []


def test_each_step_from_grpc_works():
    script = """
        python -m grpc_tools.protoc -I. --python_out=. --grpc_python_out=. detector.proto
        memlane up --calibration off >up.log &
        python server.py &
        python messages.py; python stub.py; python arrays.py
        kill %2 %1; wait
    """
    assert follow(PAGES[ROOT / "docs/grpc.md"], script) == "['night']\n['night']\n['day']\n"
