import asyncio
from unittest.mock import Mock, call

from planner_plugin.serving.http.server import BufferedTransport


def test_buffered_transport_joins_the_writes_of_one_iteration_and_flushes_on_close():
    transport = Mock(spec=asyncio.Transport)
    transport.is_closing.side_effect = lambda: transport.close.called

    async def write_two_responses():
        buffered = BufferedTransport(transport)
        buffered.write(b"headers ")
        buffered.write(b"body")
        await asyncio.sleep(0)
        buffered.write(b"last")
        buffered.close()
        await asyncio.sleep(0)

    asyncio.run(write_two_responses())

    calls = [each for each in transport.mock_calls if each != call.is_closing()]
    assert calls == [call.write(b"headers body"), call.write(b"last"), call.close()]
