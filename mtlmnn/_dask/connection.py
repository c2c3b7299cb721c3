"""One fit's use of a Dask client.

Left to itself, Dask waits for ever for a task that is tied to a dead or paused worker. Every wait here looks
up from time to time and raises instead.

- A worker dies, or the scheduler gives up on it: its work goes to the others, up to a limit of losses.
- A worker is paused, as when its memory is nearly full: what it has not begun goes to the others.
- No worker is left, or all stay paused: `ConnectionError`. The scheduler dies: `OSError`.
- The call ends in any way: all that it put on the cluster is cancelled.
"""

import asyncio
import gc
import logging
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import dask
from distributed import Actor, Client, Future, KilledWorker

from .._utils import runtime
from .collections import delayed_call

# These three times were chosen by judgement. None of them slows down a call that succeeds.
# How often a wait checks on the workers, and a fit shows the scheduler that it is not idle.
_POLL_SECONDS = 0.5
# How long to wait for what should answer at once: a paused worker whose share others could take, or the
# scheduler after a fork.
_PATIENCE_SECONDS = 5.0
# How long to wait if all workers are paused.
_MAX_PAUSE_SECONDS = 300

_TIMEOUTS = (TimeoutError, asyncio.TimeoutError)  # one class from Python 3.11 on
_configuring = threading.Lock()  # Dask has one configuration for all threads


class WorkerLost(ConnectionError):
    """A worker that held shards, or was to, is gone."""


class WorkerPaused(WorkerLost):
    """A worker that has been given work does not begin it, as when its memory is nearly full."""


def _identity(result: Any) -> Any:
    """Return the argument. As a task, this gives a cancelled result a new key."""
    return result


class Connection:
    """Runs tasks and actors on a client's cluster, and keeps track of them so that `close` leaves nothing."""

    def __init__(self, client: Client) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"client must be a distributed.Client or None, got {client!r}.")
        if runtime.was_forked():
            try:
                client.sync(asyncio.sleep, 0, callback_timeout=_PATIENCE_SECONDS)
            except _TIMEOUTS:
                raise ConnectionError(
                    "A Dask client does not survive a fork. Make a new one in the child process."
                ) from None
        if client.asynchronous:
            raise TypeError("client must not be asynchronous, since fit blocks until it is done.")
        self._client = client
        self._futures: weakref.WeakSet[Future] = weakref.WeakSet()
        self._actors: list[Future] = []
        # The scheduler may list a dead worker for a while yet.
        self._unreachable: set[str] = set()
        self._given_work: set[str] = set()  # the workers whose pause could hold up a wait
        self._patience = _PATIENCE_SECONDS
        self._closed = threading.Event()
        self._keep_alive = threading.Thread(target=self._keep_scheduler_awake, daemon=True)
        self._keep_alive.start()

    def _keep_scheduler_awake(self) -> None:
        """Submit empty tasks, since the scheduler's `idle_timeout` does not count calls to actors."""
        while not self._closed.wait(_POLL_SECONDS):
            with suppress(Exception):  # the fit itself reports a scheduler that is gone
                _kept_until_the_next = self._client.submit(int, pure=False)

    def close(self) -> None:
        """Release everything on the cluster. The client itself stays open."""
        self._closed.set()
        self.release()
        self._keep_alive.join()

    def _cancel(self, futures: list[Future]) -> None:
        # The scheduler drops a client that cancels a key twice while other tasks still depend on it.
        futures = [future for future in futures if not future.cancelled()]
        if futures and self._client.status == "running":
            with suppress(OSError):  # a scheduler that is gone holds nothing
                self._client.cancel(futures)

    def release(self) -> None:
        """Cancel all tasks and actors so far.

        Leaving that to the garbage collector would not do, because a traceback keeps futures alive.
        """
        self._cancel([*self._futures, *self._actors])
        self._futures.clear()
        self._actors, self._given_work = [], set()

    def _live_workers(self) -> set[str]:
        """Return the addresses of the running and the paused workers, or raise if there are none."""
        self._require_scheduler()
        if not (live := self._client.nthreads().keys() - self._unreachable):
            raise ConnectionError(
                "The Dask cluster has no workers: all have died, are out of reach or are yet to start. "
                "Start some, wait for them with client.wait_for_workers, and fit again."
            )
        return live

    def _running_workers(self) -> dict[str, int]:
        live, running = self._live_workers(), self._client.sync(self._client.scheduler.ncores_running)
        return {address: running[address] for address in sorted(live & running.keys())}

    def workers(self) -> dict[str, int]:
        """Return each running worker's number of threads, by address. If all are paused, wait for one."""
        if running := self._running_workers():
            return running
        logging.getLogger("mtlmnn").warning("All Dask workers are paused. Waiting for one to go on.")
        deadline = time.monotonic() + _MAX_PAUSE_SECONDS
        while not (running := self._running_workers()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"All Dask workers have been paused for {_MAX_PAUSE_SECONDS} seconds, as they are "
                    "when they lack memory. Free some, or give them more."
                )
            time.sleep(_POLL_SECONDS)
        return running

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("The Dask client is closed, or has lost its scheduler.")

    def start(self, delayed: Sequence[Any]) -> list[Future]:
        """Start computing delayed values, and return their futures.

        Their keys must be unique to this fit, since `release` cancels them.
        """
        self._given_work = set(self.workers())
        # Dask would advise scattering a model, but scattered data dies with its worker.
        with _configuring, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            futures = self._client.compute(list(delayed))
        self._futures.update(futures)
        return futures

    def results(self, delayed: Sequence[Any]) -> Iterator[Any]:
        """Compute delayed values all at once, and yield them in their order."""
        futures = dict(enumerate(self.start(delayed)))
        for number in range(len(delayed)):
            while not futures[number].done():
                try:
                    self._wait(futures[number])
                except WorkerPaused as error:
                    logging.getLogger("mtlmnn").warning("%s The others take its partitions.", error)
                    unfinished = [place for place, future in futures.items() if not future.done()]
                    self._cancel([futures[place] for place in unfinished])
                    again = self.start([delayed_call(_identity, delayed[place]) for place in unfinished])
                    futures.update(zip(unfinished, again, strict=True))
            yield self._result(futures.pop(number))

    def _result(self, future: Future) -> Any:
        try:
            return future.result()
        except KilledWorker as error:
            raise ConnectionError(
                "Several Dask workers died on one partition. They may lack memory: make the partitions "
                "smaller, or give them more."
            ) from error

    def _wait(self, future: Future, needed: str | None = None) -> None:
        """Wait for a future, unless the worker `needed` dies, or one that has work stays paused."""
        last_all_running = time.monotonic()
        while not future.done():
            try:
                future.exception(_POLL_SECONDS)
            except _TIMEOUTS:
                running, live = self.workers(), self._live_workers()
                if needed is not None and needed not in live:
                    raise WorkerLost(f"Dask worker {needed} has died.") from None
                if not (paused := (self._given_work & live).difference(running)):
                    last_all_running = time.monotonic()
                elif time.monotonic() > last_all_running + self._patience:
                    self._patience *= 2  # or frequent pauses could keep long tasks from ever ending
                    raise WorkerPaused(f"Dask worker {min(paused)} is paused.") from None
            self._require_scheduler()

    def place(self, kind: type, arguments: dict[str, tuple[Any, ...]]) -> dict[str, Future]:
        """Start the actor `kind(*arguments[address])` on each worker. Return the futures, by address."""
        futures = {
            address: self._client.submit(kind, *values, actor=True, workers=[address], pure=False)
            for address, values in arguments.items()
        }
        self._actors += futures.values()
        self._given_work.update(futures)
        return futures

    def actor(self, kind: type, address: str, future: Future) -> Actor:
        """Wait for an actor that `place` has started, and return the handle to call it by."""
        self._wait(future, address)
        if future.status in ("error", "cancelled"):
            self._result(future)
        # The handle that the future returns would talk through Dask's default client, which may be another.
        with self._client.as_current():
            return Actor(kind, address, future.key)

    def ask(self, requests: Sequence[tuple[str, Future, Actor, bytes]]) -> list[bytes]:
        """Have each actor `answer` its request, all at once, and return the replies in the same order.

        Each request comes after its worker's address, and the actor's future and handle.
        """
        # Dask leaves each request in a reference cycle, so requests of some megabytes would pile up.
        if sum(len(request) for *_, request in requests) > 4 << 20:
            gc.collect(1)
        replies = []
        for address, _, actor, request in requests:
            try:
                replies.append(actor.answer(request))
            except (RuntimeError, ValueError) as error:  # which one depends on Dask's version
                raise self._lost(address) from error
        return [
            self._reply(address, future, reply)
            for (address, future, _, _), reply in zip(requests, replies, strict=True)
        ]

    def _reply(self, address: str, future: Future, reply: Any) -> bytes:
        """Wait for an actor's reply. Actors return their errors, so an exception means a lost worker."""
        while True:
            answered = reply.done()
            try:
                return reply.result(_POLL_SECONDS)
            except Exception as error:  # a worker that is closing fails in other ways than a dead one
                if answered or future.status != "finished":
                    raise self._lost(address) from error
                self._require_scheduler()

    def _lost(self, address: str) -> WorkerLost:
        """Give a worker no more work, and return the error to raise."""
        self._unreachable.add(address)
        return WorkerLost(f"Dask worker {address} has died.")
