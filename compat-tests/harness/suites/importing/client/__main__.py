"""Runs the step that each input line names, and prints its result as a line of JSON.

The arguments are the bootstrap list, the address of a SASL listener, and Kafka's release.
"""

import json
import os
import sys
import traceback
from collections.abc import Callable

from harness.suites.importing.client import access, history, sequel, survey
from harness.suites.importing.client.load import Load
from harness.suites.importing.client.site import Site
from harness.suites.importing.client.survivors import Survivors


def main() -> None:
    site = Site(sys.argv[1], sys.argv[2], consumer_protocol=sys.argv[3] != "3.9")
    survivors, load = Survivors(site), Load(site)
    steps: dict[str, Callable[[], object]] = {
        "write-early": lambda: history.write_early(site),
        "write-late": lambda: history.write_late(site),
        "start-survivors": survivors.start,
        "start-load": load.start,
        "survey": lambda: survey.take(site),
        "records": lambda: survey.all_records(site),
        "check-access": lambda: access.check(site),
        "resume-groups": lambda: sequel.resume_groups(site),
        "add-producers": lambda: sequel.add_producers(site),
        "finish-survivors": survivors.finish,
        "finish-load": load.finish,
    }
    for line in sys.stdin:
        print(json.dumps(steps[line.strip()]()), flush=True)


# Exit with os._exit: in an orderly exit, the clients would wait for brokers that may be gone.
try:
    main()
except Exception:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
