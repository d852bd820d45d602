"""Drives kcat.

It cannot set timestamps, create topics explicitly or list groups, and it commits offsets when it
leaves its group.
"""

import json
import re
import subprocess
import sys
import threading
from itertools import groupby

from verbs import dispatch, input_records, librdkafka_settings, report

KCAT = ["kcat", *(f"-X{key}={value}" for key, value in librdkafka_settings().items())]
RECORD_FORMAT = ["-u", "-f", r"record %p %o %T %k %s %h\n"]


def create(topic: str, partitions: str) -> None:
    """Asking for a topic's metadata creates it, with the broker's `num.partitions`."""
    while len(metadata("-t", topic)[topic]) != int(partitions):
        report("waiting for", topic)


def produce(topic: str, codec: str) -> None:
    for partition, records in groupby(input_records(), key=lambda record: record[0]):
        lines = b"".join(b"%s:%s\n" % (key, value) for _, _, key, value in records)
        flags = ["-t", topic, "-p", str(partition), "-z", codec, "-K:", "-H", f"codec={codec}"]
        subprocess.run([*KCAT, "-P", *flags], input=lines, check=True)


def consume(topic: str, group: str, _mode: str) -> None:
    command = [*KCAT, *RECORD_FORMAT, "-X", "auto.offset.reset=earliest", "-G", group, topic]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as kcat:

        def stop_when_input_closes() -> None:
            sys.stdin.read()
            kcat.terminate()

        threading.Thread(target=stop_when_input_closes, daemon=True).start()
        for line in kcat.stderr or ():
            sys.stderr.write(line)
            if "rebalanced" in line:
                partitions = re.findall(r"\[(\d+)\]", line.partition("assigned:")[2])
                report(" ".join(["assignment", *partitions]))
    sys.exit(kcat.returncode)


def seek(topic: str, partition: str, timestamp: str) -> None:
    flags = ["-t", topic, "-p", partition, "-o", f"s@{timestamp}", "-c", "1"]
    subprocess.run([*KCAT, *RECORD_FORMAT, "-C", *flags], check=True)


def listing(_topic: str, _group: str) -> None:
    for name, partitions in metadata().items():
        report("topic", name, len(partitions))


def metadata(*flags: str) -> dict[str, list[object]]:
    topics = json.loads(subprocess.check_output([*KCAT, "-L", "-J", *flags]))["topics"]
    return {each["topic"]: each["partitions"] for each in topics}


dispatch(create=create, produce=produce, consume=consume, seek=seek, list=listing)
