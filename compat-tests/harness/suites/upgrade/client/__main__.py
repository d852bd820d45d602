"""The client program for fixtures. Its arguments are a bootstrap list and one verb."""

import json
import os
import sys
import traceback

from harness.suites.importing.client.site import Site
from harness.suites.upgrade.client import contents, survey


def main(address: str, verb: str) -> None:
    site = Site(address, sasl_address="", consumer_protocol=True)
    match verb:
        case "write-early":
            contents.write_early(site)
        case "write-late":
            with contents.write_late(site):
                print("written", flush=True)
                sys.stdin.read()
        case "survey":
            print(json.dumps(survey.take(site)), flush=True)
        case _:
            raise ValueError(f"unknown verb {verb}")


# Exit with os._exit: in an orderly exit, the clients would wait for brokers that may be gone.
try:
    main(*sys.argv[1:])
except Exception:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
