"""The tools that write records, read them, and find their offsets."""

from harness.check import Context
from harness.suites.stand_ins.comparison import comparing, target
from harness.suites.stand_ins.twins import twin_brokers

_KEYS = "--reader-property parse.key=true"
_HEADERS = f"{_KEYS} --reader-property parse.headers=true --reader-property null.marker=NIL"
_PRINT_ALL = " ".join(
    f"--formatter-property print.{part}=true"
    for part in ("timestamp", "partition", "offset", "headers", "key")
)

_WRITES = rf"""
    --topic t <<< one\n two \n\nnaïve\nno newline
    --topic endings <<< written\r\non Windows\r\n
    --topic t --property parse.key=true --property key.separator=: <<< a:1\nb:2:3\n:4\n
    --topic t {_KEYS} --reader-property 'key.separator=|' <<< c|5\nd|\n
    --topic t {_HEADERS} <<< h:1,i:NIL\te\tNIL\nNIL\tNIL\t6\n
    --topic t {_KEYS} <<< f\t7\nno key\ng\t8\n => fails
    --topic t {_KEYS} --reader-property ignore.error=true <<< no key\n
    --topic t --producer.config $client --producer-property acks=1 <<< old options\n
    --topic t --command-config $client --command-property acks=all <<< new options\n
    --topic t --sync --compression-codec gzip --request-required-acks 1 <<< compressed\n
    --topic spread {_KEYS} <<< ant\t1\nbee\t2\ncat\t3\ndog\t4\neel\t5\nfox\t6\n
    --topic unused
    --topic 'x y' --sync <<< refused\n => fails
    @ --bootstrap-server $server => fails
"""
_WRITTEN = f"""
    --topic t --from-beginning --timeout-ms 3000 {_PRINT_ALL}
    --topic endings --from-beginning --max-messages 2 --formatter-property 'line.separator=|'
    --topic spread --partition 0 --offset earliest --timeout-ms 3000 {_PRINT_ALL}
"""


def console_producer(context: Context) -> None:
    twins = twin_brokers(context)
    with comparing(context) as comparison:
        comparison.prepare("topics", twins, "--create --topic spread --partitions 3")
        comparison.changes("console-producer", twins, _WRITES)
        comparison.same_state("console-consumer", twins, _WRITTEN)
        comparison.same_state("get-offsets", twins, "--exclude-internal-topics")


_RECORDS = rf"""
    --topic plain <<< one\ntwo\n\nnaïve\n
    --topic keyed {_HEADERS} <<< h:1,i:NIL\ta\tNIL\nNIL\tNIL\t2\nj:3\tc\t3\n
"""
_KEYED = "--topic keyed --from-beginning --max-messages 3"
_READS = f"""
    --topic plain --from-beginning --max-messages 4
    --topic plain --from-beginning --timeout-ms 3000
    --topic plain --timeout-ms 1000
    --topic plain --from-beginning --max-messages 1 --isolation-level read_committed
    --topic plain --partition 0 --offset 1 --max-messages 2
    --topic plain --partition 0 --offset earliest --max-messages 1
    --topic plain --max-messages 1 --command-property auto.offset.reset=earliest
    --include 'pl.*' --from-beginning --max-messages 2 --command-config $client
    {_KEYED}
    {_KEYED} --property print.key=true --property key.separator=-
    {_KEYED} {_PRINT_ALL}
    {_KEYED} {_PRINT_ALL} --formatter-property null.literal=- --formatter-property print.value=false
    --topic plain --offset 1 => fails
    --topic plain --from-beginning --command-property auto.offset.reset=latest => fails
    --from-beginning => fails
"""
_GROUP_READS = """
    --topic plain --group g --from-beginning --max-messages 2
    --topic plain --group g --from-beginning --max-messages 1
    --topic plain --from-beginning --max-messages 1 --consumer-property group.id=h
    --topic plain --group h --max-messages 1 --consumer.config $client
"""


def console_consumer(context: Context) -> None:
    twins = twin_brokers(context)
    with comparing(context) as comparison:
        comparison.prepare("console-producer", twins, _RECORDS)
        comparison.changes("console-consumer", twins, _GROUP_READS)
        comparison.same_state("consumer-groups", twins, "--describe --all-groups")
        comparison.reads("console-consumer", twins[0], _READS)


_OFFSETS = """
    --topic plain
    --topic 'plain|keyed' --time -2
    --topic plain --time 1000
    --topic plain --time 9999999999999
    --topic wide --partitions 0,2 --time latest
    --exclude-internal-topics
    --topic missing => fails
    --topic plain --time soon => fails
"""


def get_offsets(context: Context) -> None:
    broker = target(context.broker())
    with comparing(context) as comparison:
        comparison.prepare("topics", (broker,), "--create --topic wide --partitions 12")
        comparison.prepare("console-producer", (broker,), _RECORDS)
        comparison.reads("get-offsets", broker, _OFFSETS)
