"""ottla's own commands. Those that speak the protocol run against ottla and against Kafka."""

from collections.abc import Callable
from functools import partial

from harness.check import Check, Context
from harness.jvm import tool_options
from harness.matrix import LIBRDKAFKA
from harness.suites.commands import (
    access,
    failures,
    groups,
    kafka_topics,
    logs,
    manual,
    members,
    positions,
    readme,
    records,
    settings,
    terminal,
    topics,
    transactions,
)
from harness.suites.commands.site import Site, on_kafka, on_ottla

ON_EACH_BROKER: dict[str, Callable[[Site], None]] = {
    "topics": topics.life_cycle,
    "cluster-status": topics.cluster_status,
    "kafka-topics": kafka_topics.prints_as_kafka_does,
    "records/lines": records.lines,
    "records/saved-files": records.saved_files,
    "records/json-lines": records.json_lines,
    "records/codecs": records.codecs,
    "records/partitioner": records.partitioner,
    "positions/from": positions.each_form_of_from,
    "positions/until-and-key": positions.until_and_key,
    "positions/follow": positions.follow,
    "positions/read-committed": positions.read_committed,
    "members/commits": members.commit_what_they_print,
    "members/sharing": members.share_the_partitions,
    "groups/lag/classic": partial(groups.lag, "classic"),
    "groups/lag/consumer": partial(groups.lag, "consumer"),
    "groups/reset": groups.reset,
    "settings/brokers": settings.of_brokers,
    "settings/topics-and-groups": settings.of_topics_and_groups,
    "settings/quotas": settings.quotas,
    "settings/address-quotas": settings.address_quotas,
    "settings/subscriptions": settings.subscriptions,
    "transactions/open": transactions.open_one,
    "access/users": access.users,
    "access/acls": access.acls,
    "access/mutual-tls": access.mutual_tls,
    "terminal/escapes": terminal.escapes,
    "terminal/questions": terminal.questions,
    "terminal/closed-pipe": terminal.closed_pipe,
    "failures/requests": failures.refused_requests,
    "failures/connections": failures.refused_connections,
}
ON_THEIR_OWN: dict[str, Callable[[Context], None]] = {
    "log/dump": logs.dump,
    "log/repair": logs.verify_and_repair,
    "log/torn-tail": logs.torn_tail,
    "transactions/hanging": transactions.hanging_one,
    "produce-in-doubt": failures.produce_in_doubt,
    "no-broker": failures.no_broker,
    "arguments": failures.bad_arguments,
    "help": manual.every_help_has_examples,
    "reference": manual.reference_is_complete,
    "completions": manual.completions,
    "readme": readme.first_screen,
}


def checks() -> list[Check]:
    """Returns the checks. All need ottla's binary, so `--broker kafka` leaves them out."""
    needs = (LIBRDKAFKA.build, tool_options)
    on_brokers = [
        Check(f"commands/{broker}/{name}", partial(_at, site, run), needs, ottla_only=True)
        for broker, site in (("ottla", on_ottla), ("kafka", on_kafka))
        for name, run in ON_EACH_BROKER.items()
    ]
    own = [
        Check(f"commands/{name}", run, (LIBRDKAFKA.build,), ottla_only=True)
        for name, run in ON_THEIR_OWN.items()
    ]
    return on_brokers + own


def _at(
    find_site: Callable[[Context], Site], run: Callable[[Site], None], context: Context
) -> None:
    site = find_site(context)
    run(site)
    site.node.process.expect_running()
