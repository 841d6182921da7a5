"""Puts a `Supervisor` in charge of each process pool that is made."""

from __future__ import annotations

import functools
from contextlib import suppress

from spawnsafe.hooks import serializers
from spawnsafe.hooks.patching import Patches
from spawnsafe.hooks.pool import timeouts
from spawnsafe.system import cpython, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SUPERVISOR = "_spawnsafe_supervisor"  # on the pool's task queue, which all its threads are given


def _is_standard(pool: Any) -> bool:
    """Whether this is a process pool whose queues and serializer are known. Others are left alone."""
    queue = pool._inqueue
    if (serializer := serializers.of(queue)) is None:
        return False
    return bool(pool._quick_put == getattr(queue, "_send", queue._writer.send) and serializer.is_in_use())


def patch(module: Any, patches: Patches) -> None:
    if not cpython.supports(cpython.POOL, module.__package__):
        return
    cls = module.Pool
    populate, maintain, drain = cls._repopulate_pool, cls._maintain_pool, cls._help_stuff_finish

    @functools.wraps(populate)
    def supervise(pool: Any) -> Any:
        if settings.installed and not hasattr(pool, "_worker_handler") and _is_standard(pool):
            from spawnsafe.hooks.pool.supervisor import Supervisor

            with suppress(OSError):  # out of descriptors, of which the pool itself is about to complain
                setattr(pool._inqueue, SUPERVISOR, Supervisor(pool, module))
        return populate(pool)

    def maintain_pool(context: Any, factory: Any, size: int, workers: list, inqueue: Any, *rest: Any) -> None:
        if (supervisor := getattr(inqueue, SUPERVISOR, None)) is None:
            maintain(context, factory, size, workers, inqueue, *rest)
        else:
            supervisor.maintain(
                lambda size: cls._repopulate_pool_static(context, factory, size, workers, inqueue, *rest)
            )

    def drain_tasks(inqueue: Any, task_handler: Any, size: int) -> None:
        if (supervisor := getattr(inqueue, SUPERVISOR, None)) is None:
            drain(inqueue, task_handler, size)
        else:
            supervisor.terminate()

    def noting_site(initialize: Any) -> Any:
        @functools.wraps(initialize)
        def note_site(job: Any, pool: Any, *args: Any, **kwargs: Any) -> None:
            if hasattr(getattr(pool, "_inqueue", None), SUPERVISOR):
                from spawnsafe.send.roots import callers, is_named_by_caller

                job._spawnsafe_site = callers()
                job._spawnsafe_may_fail = settings.fix and is_named_by_caller("MaybeEncodingError")
            initialize(job, pool, *args, **kwargs)

        return note_site

    patches.set(cls, "_repopulate_pool", supervise)
    patches.set(cls, "_maintain_pool", staticmethod(maintain_pool))
    patches.set(cls, "_help_stuff_finish", staticmethod(drain_tasks))
    timeouts.patch(module, patches)
    for job_class in (module.ApplyResult, module.IMapIterator):
        patches.set(job_class, "__init__", noting_site(job_class.__init__))
