"""The command line of `memlane bench gateway`."""

import argparse
import sys
from contextlib import ExitStack

from .. import rows
from . import measure, places

DESCRIPTION = "Time large calls through Envoy, beside gRPC with TLS."
EXAMPLES = """\
examples:
  make build envoy && memlane bench gateway --check
  make images IMAGES=memlane-bench REGISTRY=registry.example.com/team
  memlane bench gateway --cluster registry.example.com/team/memlane-bench:VERSION
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        metavar="IMAGE",
        help="time calls between two pods of this image, in kubectl's cluster, which has memlane "
        "(default: run the nodes' programs on this machine)",
    )
    parser.add_argument("--nodes-program", default="memlane-bench-gateway", help=argparse.SUPPRESS)
    rows.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    plan = measure.Plan(options.scale)
    try:
        with ExitStack() as stack:
            measured = (_in_pods if options.cluster else _in_processes)(stack, plan, options)
    except places.Failed as error:
        print(f"memlane bench gateway: {error}", file=sys.stderr)
        return 1
    where = (
        "The ends are two pods on different nodes. The heading describes this machine, not theirs."
        if options.cluster
        else "Each node is a sidecar and an Envoy on this machine, joined by loopback."
    )
    notes = [f"Times are medians of {plan.rounds} calls. Both memlane and gRPC use TLS. {where}"]
    return rows.report("gateway", options, measured, notes)


def _in_pods(stack: ExitStack, plan: measure.Plan, options: argparse.Namespace) -> list[rows.Row]:
    tls = places.Program(stack, options.nodes_program, [options.nodes_program]).read()
    client, server = stack.enter_context(places.pods(options.cluster))
    server.worker(stack).run("serve_memlane", places.SERVICE)
    return measure.across_nodes(plan, client.worker(stack), client, server, tls)


def _in_processes(
    stack: ExitStack, plan: measure.Plan, options: argparse.Namespace
) -> list[rows.Row]:
    command = [options.nodes_program, "--service", places.SERVICE]
    local = places.Program(stack, options.nodes_program, command).read()
    client, server = (places.beside(local["nodes"][name]) for name in ("near", "far"))
    server.worker(stack).run("serve_memlane", places.SERVICE)
    caller = client.worker(stack)
    memory = measure.memory_growth(plan, caller, local)
    return [
        *measure.across_nodes(plan, caller, client, server, local),
        *measure.bridge_cost(plan, caller, local),
        *memory,
    ]
