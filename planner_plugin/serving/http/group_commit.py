"""Group commit: assignments that arrive during one commit are batched into the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from planner_plugin.serving.storage.records import Assignment, StoreError
from planner_plugin.serving.storage.store import Store

MAX_BATCH_SIZE = 500

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


class Batcher(Generic[ItemT, ResultT]):
    """Processes submitted items one batch at a time. No timer delays a batch.

    Args:
        process_batch: Returns one result for each item.
    """

    def __init__(
        self, process_batch: Callable[[Sequence[ItemT]], Awaitable[Sequence[ResultT]]]
    ) -> None:
        self._process_batch = process_batch
        self._pending: list[tuple[ItemT, asyncio.Future[ResultT]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: ItemT) -> asyncio.Future[ResultT]:
        """Queue `item`, and return the future of its result."""
        future = asyncio.get_running_loop().create_future()
        self._pending.append((item, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._process_pending())
        return future

    async def _wait_for_arrivals(self) -> None:
        """Yield to the event loop until no more items arrive, or the batch is full."""
        item_count = 0
        while item_count < len(self._pending) < MAX_BATCH_SIZE:
            item_count = len(self._pending)
            await asyncio.sleep(0)  # One iteration reads the sockets,
            await asyncio.sleep(0)  # and the next runs their handlers.

    async def _process_pending(self) -> None:
        while self._pending:
            await self._wait_for_arrivals()
            batch = self._pending[:MAX_BATCH_SIZE]
            del self._pending[:MAX_BATCH_SIZE]
            items, futures = zip(*batch, strict=True)
            try:
                results = await self._process_batch(items)
            except Exception as error:
                for future in futures:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=True):
                    if not future.cancelled():
                        future.set_result(result)


class GroupCommit:
    """Adds assignments to a store from an event loop, which never waits for a lock.

    Args:
        store: The store to write to.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._nonblocking_batcher = Batcher(self._add_or_find)
        self._blocking_batcher = Batcher(self._add_in_thread)

    async def add(self, proposal: Assignment) -> Assignment:
        """Return the student's stored assignment, which is `proposal` once durable if it is new."""
        stored = await self._nonblocking_batcher.submit(proposal)
        return stored or await self._blocking_batcher.submit(proposal)

    async def _add_in_thread(self, proposals: Sequence[Assignment]) -> Sequence[Assignment]:
        return await asyncio.to_thread(self._store.add_entries, proposals)

    async def _add_or_find(self, proposals: Sequence[Assignment]) -> Sequence[Assignment | None]:
        """Commit `proposals` if SQLite's lock is free, or else find those already enrolled.

        SQLite commits on the event loop, because a thread would wait for the GIL at every row.
        """
        if self._store.file:
            with suppress(StoreError):
                return self._store.add_entries(proposals, blocking=False)
        return await asyncio.to_thread(self._store.find_entries, proposals)
