"""Holds a test broker from the installed wheel, as a test would. hold_broker.cjs is its twin.

It starts the broker with the settings in its argument, a JSON object, and prints the address. If
its input is then "stop", it stops the broker and prints the log. Otherwise it just exits.
"""

import json
import sys

import ottla

broker = ottla.start_broker(json.loads(sys.argv[1]))
print(broker.bootstrap_servers, flush=True)
if sys.stdin.read() == "stop":
    broker.stop()
    broker.stop()  # A second call must do no harm.
    print(broker.log())
