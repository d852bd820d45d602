"""An import carries over what share groups and streams groups have left unfinished."""

from harness.check import Context
from harness.suites.importing import importer, source
from harness.suites.queues import site, unfinished


def unfinished_work(context: Context) -> None:
    kafka = source.new_kafka(context, settings=site.SHARE_SETTINGS)
    ottla = importer.successor(context, kafka)
    kafka.start()
    clients = unfinished.leave(context, kafka)
    source.stop_cleanly(kafka)
    clients.process.kill()
    importer.run(context, kafka.node(1).data, ottla.node(1).data)
    ottla.start()
    unfinished.expect_resumed(context, ottla)
    ottla.stop()
    # Kafka must resume its own directory in the same way, or the check expects the wrong thing.
    kafka.start()
    unfinished.expect_resumed(context, kafka)
    kafka.kill()
