import asyncio

from planner_plugin.serving.http.group_commit import MAX_BATCH_SIZE, Batcher


def test_batcher_gathers_items_that_keep_arriving_up_to_the_batch_size():
    batch_sizes = []

    async def negate_all(items):
        batch_sizes.append(len(items))
        return [-item for item in items]

    async def submit_one_per_iteration(item_count):
        batcher, futures = Batcher(negate_all), []
        for item in range(item_count):
            futures.append(batcher.submit(item))
            await asyncio.sleep(0)
        return await asyncio.gather(*futures)

    results = asyncio.run(submit_one_per_iteration(MAX_BATCH_SIZE + 20))

    assert results == [-item for item in range(MAX_BATCH_SIZE + 20)]
    assert batch_sizes == [MAX_BATCH_SIZE, 20]
