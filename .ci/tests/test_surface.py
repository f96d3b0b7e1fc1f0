"""Public interfaces only grow, and the check of each tells a break from an addition."""

import shutil
from functools import cache

import pytest
from surface import INTERFACES, RECORDED, ROOT, commands, facts

import memlane

SOURCES = [
    *("sidecar/sdk/rust/src", "sidecar/engine/src", "sidecar/wire/src", "sidecar/sdk/c/include"),
    *("sidecar/daemon/src/admin", "sidecar/daemon/admin.schema.json", "charts/memlane"),
    *("operator/api/v1alpha1", "operator/inject", "operator/dashboard/api/openapi.json"),
]


@cache
def today(interface):
    return set(INTERFACES[interface](ROOT))


@pytest.mark.parametrize("interface", INTERFACES)
def test_what_was_recorded_still_holds(interface):
    recorded = facts.load(RECORDED / f"{interface}.txt")
    assert recorded
    assert facts.breaks(recorded, today(interface)) == []


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("surface")
    for source in SOURCES:
        (root / source).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, root / source)
    return root


HEADER, CPP = "sidecar/sdk/c/include/memlane.h", "sidecar/sdk/c/include/memlane.hpp"
VALUES = "charts/memlane/values.schema.json"
POLICIES = "charts/memlane/templates/crds/memlane.io_offloadpolicies.yaml"
OPENAPI = "operator/dashboard/api/openapi.json"
SDK, WIRE = "sidecar/sdk/rust/src/", "sidecar/wire/src/"
LAST_FIELD = "} memlane_call_options;"


# The last column is a part of the complaint, or None for a change that breaks nothing.
@pytest.mark.parametrize(
    ("interface", "file", "old", "new", "complaint"),
    [
        ("rust", SDK + "lib.rs", "pub use deadline::Deadline;", "", "memlane::Deadline"),
        ("rust", SDK + "server/mod.rs", "drain(&self)", "drain(&mut self)", "Server::drain"),
        ("rust", WIRE + "fault.rs", "PeerLost", "Lost", "ErrorKind: has PeerLost"),
        ("rust", WIRE + "control.rs", "pub pod:", "pod:", "Identity: has pod"),
        ("rust", SDK + "lib.rs", "mod buffer;", "mod buffer; pub fn added() {}", None),
        ("c", HEADER, "MEMLANE_PEER_LOST = 2", "MEMLANE_PEER_LOST = 20", "PEER_LOST = 2"),
        ("c", HEADER, "value_int(int64_t number)", "value_int(int32_t number)", "value_int"),
        ("c", HEADER, "const char *engine;", "int first; const char *engine;", "engine"),
        ("c", CPP, "bool cancel() const", "private: bool cancel() const", "Call::cancel"),
        ("c", HEADER, LAST_FIELD, "int added;" + LAST_FIELD, None),
        ("c", HEADER, "value_int(int64_t number)", "value_int(int64_t renamed)", None),
        ("routes", OPENAPI, '/overview"', '/summary"', "/overview"),
        ("routes", "sidecar/daemon/admin.schema.json", '"liveBytes"', '"live"', "liveBytes"),
        ("routes", "sidecar/daemon/src/admin/mod.rs", '"/v1/tuning"', '"/v1/t"', "PUT /v1/tuning"),
        ("annotations", "operator/api/v1alpha1/names.go", '"colocate"', '"near"', "colocate"),
        ("annotations", "operator/inject/intent.go", ', "dedicated")', ")", "be dedicated"),
        ("annotations", "operator/inject/intent.go", '"dedicated")', '"dedicated", "no")', None),
        ("chart", VALUES, '"onlyNodeGroups"', '"onlyGroups"', "values.onlyNodeGroups"),
        ("chart", VALUES, '"none", "gzip"', '"none"', 'can be "gzip"'),
        ("chart", VALUES, '"minimum": 1}', '"minimum": 2}', "requires minimum 2"),
        ("chart", VALUES, '"minimum": 1}', '"minimum": 0}', None),
        ("chart", VALUES, '"global":', '"added": {"required": ["key"]}, "global":', None),
        ("crds", POLICIES, "- olp", "- op", "olp"),
        ("crds", POLICIES, "default: recommend", "default: apply", "recommend"),
        ("crds", POLICIES, "- namespace\n", "- serviceAccount\n", "the key serviceAccount"),
        ("crds", POLICIES, "self <= 64", "self <= 32", "self <= 32"),
        ("crds", POLICIES, "maxItems: 128", "maxItems: 256", None),
    ],
)
def test_an_edit_is_judged(copy, interface, file, old, new, complaint):
    text = (ROOT / file).read_text()
    assert old in text
    try:
        (copy / file).write_text(text.replace(old, new))
        broken = facts.breaks(today(interface), set(INTERFACES[interface](copy)))
    finally:
        (copy / file).write_text(text)
    assert complaint in "\n".join(broken) if complaint else broken == []


@pytest.mark.parametrize(
    ("stop", "complaint"),
    [
        (None, "stop: is callable"),
        (lambda self, seconds=None: None, "takes timeout="),
        (lambda self, *, timeout=None: None, "timeout as argument 1"),
        (lambda self, timeout=5: None, "defaults timeout to None"),
        (lambda self, timeout=None, *, why: None, "requires why"),
        (lambda self, timeout=None, *, why="": None, None),
    ],
)
def test_a_python_signature_is_judged(monkeypatch, stop, complaint):
    before = today("python")
    monkeypatch.setattr(memlane.Server, "stop", stop)
    broken = facts.breaks(before, set(INTERFACES["python"](ROOT)))
    assert complaint in "\n".join(broken) if complaint else broken == []


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ("/--dry-run/d", "memlane policy set: takes --dry-run"),
        ("s/-f, --/    --/", "memlane policy set: takes -f VALUE"),
        ("/^  explain /d", "memlane policy explain: is a command"),
        ("s/^Flags:/&\\n      --added   x/", None),
    ],
)
def test_a_commands_help_is_judged(edit, complaint):
    program = ["sh", "-c", f'"$0" policy "$@" | sed \'{edit}\'', str(ROOT / "bin/memlane")]
    broken = facts.breaks(
        {fact for fact in today("commands") if fact.name.startswith("memlane policy")},
        set(commands.walk("memlane policy", program)),
    )
    assert complaint in "\n".join(broken) if complaint else broken == []
