import asyncio

import redis

from shunter import App, TaskCancelled
from shunter._local.server import Server

WAITERS = 10_000


def test_ten_thousand_waiters_send_redis_nothing_but_a_keepalive(tmp_path):
    with Server(tmp_path) as server, redis.Redis.from_url(server.url) as admin:
        app = App(server.url)

        def calls():
            stats = admin.info("commandstats")
            return {name.removeprefix("cmdstat_"): stat["calls"] for name, stat in stats.items()}

        async def main():
            submits = map(app.signature("nobody").submit_async, range(WAITERS))
            handles = await asyncio.gather(*submits)
            outcomes = asyncio.gather(*handles, return_exceptions=True)
            while calls().get("hmget", 0) < WAITERS:  # each task is read once, when subscribed
                await asyncio.sleep(0.02)
            admin.config_resetstat()
            await asyncio.sleep(2.5)  # the window that is measured
            while_waiting, connections = calls(), admin.info()["connected_clients"]
            app._backend.cancel([handle.id for handle in handles])
            return while_waiting, connections, await outcomes

        try:
            while_waiting, connections, outcomes = asyncio.run(main())
        finally:
            app.close()
    assert while_waiting.keys() <= {"ping", "config|resetstat"}
    assert while_waiting.get("ping", 0) < 10
    assert connections < 10
    assert [type(outcome) for outcome in outcomes] == [TaskCancelled] * WAITERS
