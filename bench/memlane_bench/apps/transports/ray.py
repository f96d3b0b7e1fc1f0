"""Ray's object store: an actor of a private, one-node cluster takes and returns NumPy arrays.

The cluster listens on loopback alone, wants a token, and contacts nobody.
"""

import secrets
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

from ..job import Job
from ..results import Setting
from ..workloads.base import Array
from .base import (
    ASYNC_DEPTH,
    Collect,
    Connection,
    Fill,
    PrivateFrame,
    Transport,
    WindowedConnection,
)

ACTOR = NAMESPACE = "bench"
LEAST_STORE_BYTES = 100 << 20
_QUIET: dict[str, Any] = {"namespace": NAMESPACE, "log_to_driver": False, "logging_level": "ERROR"}


class Ray(Transport):
    name = module = "ray"
    crosses_pods = False

    def __init__(self) -> None:
        self._token = secrets.token_hex()

    def environment(self, job: Job) -> Mapping[str, str]:
        return {
            # Despite its name, this keeps Ray on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
            # On a busy machine, Ray would give up on its own processes as they start.
            "RAY_raylet_start_wait_time_s": "240",
            "RAY_agent_register_timeout_ms": "240000",
            "RAY_py_gcs_connect_timeout_s": "240",
            "RAY_worker_register_timeout_seconds": "240",
            # The rest spare Ray page faults and bookkeeping.
            "RAY_preallocate_plasma_memory": "1",
            "RAY_enable_metrics_collection": "0",
            "RAY_task_events_report_interval_ms": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_enable_worker_prestart": "0",
        }

    def serve(self, job: Job, ready: Callable[[str], None]) -> None:
        import ray
        from ray._private.node import Node

        in_flight = job.clients * (ASYNC_DEPTH + 1) * sum(job.frame_sizes())
        # The API server asks cloud metadata services where it runs, even with usage statistics
        # off, and no option stops it. One node needs neither it nor the two monitors.
        with mock.patch.multiple(
            Node,
            start_api_server=mock.DEFAULT,
            start_monitor=mock.DEFAULT,
            start_log_monitor=mock.DEFAULT,
        ):
            cluster = ray.init(
                "local",
                num_cpus=1,
                num_gpus=0,
                # Ray takes any VFIO device for a possible TPU, and asks Google's metadata service.
                resources={"TPU": 0},
                object_store_memory=LEAST_STORE_BYTES + in_flight,
                include_dashboard=False,
                _temp_dir=job.directory,
                **_QUIET,
            )
        options = {"name": ACTOR, "max_concurrency": job.clients}
        actor: Any = ray.remote(Actor).options(**options).remote(job)
        ray.get(actor.loaded.remote())
        ready(cluster["gcs_address"])

    def connect(self, job: Job) -> Connection:
        return RayConnection(job)


class Actor:
    def __init__(self, job: Job) -> None:
        self._handle = job.load_handler()
        self._replies = PrivateFrame(job.frame_sizes()[1])

    def loaded(self) -> None:
        """Returns once the constructor has."""

    def call(self, request: Array) -> Array:
        self._handle(request, reply := self._replies.get())
        return reply


class RayConnection(WindowedConnection):
    def __init__(self, job: Job) -> None:
        import ray

        super().__init__(job)
        ray.init(job.address, **_QUIET)
        self._call, self._get = ray.get_actor(ACTOR).call.remote, ray.get

    def send(self, setting: Setting, fill: Fill) -> Collect:
        # Ray copies a large argument into its store, and `get` gives a view of the reply there.
        reference = self._call(self.filled(fill))
        return lambda read: read(self._get(reference))
