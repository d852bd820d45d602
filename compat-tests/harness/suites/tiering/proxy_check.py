"""The proxy causes each fault that the other checks rely on, and counts what it passes on."""

import http.client
import random
import time
from collections.abc import Callable
from contextlib import closing

from harness.check import Context
from harness.expect import Failure, expect, expect_equal
from harness.suites.tiering.bucket import Bucket, Keys
from harness.suites.tiering.proxy import HEALTHY, Conditions, Fault, Target
from harness.suites.tiering.seaweed import BUCKET
from harness.suites.tiering.store import Store


def causes_its_faults(context: Context) -> None:
    with closing(Store(context)) as store:
        proxy = store.proxy
        client = Bucket(proxy.port, BUCKET, store.keys)
        content = random.Random(context.seed).randbytes(100_000)
        client.put("a/b c", content)
        expect(client.get("a/b c") == content, "the object has changed on its way")
        targets = Target("PUT", "a/b c"), Target("GET", "a/b c")
        expect_equal(dict(proxy.traffic().requests), dict.fromkeys(targets, 1), "the requests")
        expect_equal(dict(proxy.traffic().body_bytes), dict.fromkeys(targets, 100_000), "the bytes")
        forger = Bucket(proxy.port, BUCKET, Keys(store.keys.access_key_id, "wrong"))
        expect_equal(forger.request("GET", "a/b c").status, 403, "the status with a wrong secret")

        for fault in Fault.ERROR, Fault.ERROR_AFTER_EFFECT:
            proxy.impose(Conditions(faults=(fault,)))
            status = client.request("PUT", fault.name, body=b"1").status
            expect(status in (500, 503), f"{fault} gave the status {status}")
        expect_equal(store.bucket.sizes("ERROR"), {"ERROR_AFTER_EFFECT": 1}, "what took effect")
        proxy.impose(Conditions(faults=(Fault.ERROR,), share=0.5))
        statuses = {client.request("GET", "a/b c").status for _ in range(100)}
        expect_equal(statuses, {200, 500, 503}, "the statuses when half of the requests fail")

        proxy.impose(Conditions(faults=(Fault.CORRUPT,)))
        pairs = zip(client.get("a/b c"), content, strict=True)
        expect_equal(sum(got != put for got, put in pairs), 1, "the number of changed bytes")
        proxy.impose(Conditions(faults=(Fault.CUT,)))
        _expect_error(http.client.IncompleteRead, lambda: client.get("a/b c"))
        proxy.impose(Conditions(faults=(Fault.HANG,)))
        _expect_error(TimeoutError, Bucket(proxy.port, BUCKET, store.keys, 0.2).sizes)
        proxy.impose(Conditions(refusing=True))
        _expect_error(ConnectionRefusedError, client.sizes)

        proxy.impose(Conditions(latency_seconds=0.2))
        began = time.monotonic()
        client.delete("ERROR_AFTER_EFFECT")
        expect(time.monotonic() - began >= 0.2, "the request was not delayed")
        proxy.impose(HEALTHY)
        expect_equal(client.sizes(), {"a/b c": len(content)}, "the objects")


def _expect_error(kind: type[Exception], request: Callable[[], object]) -> None:
    try:
        request()
    except kind:
        return
    raise Failure(f"the request did not end with {kind.__name__}")
