"""References such as ${env:DATA}, which Kafka's built-in config providers resolve."""

from functools import partial

from harness.broker import Settings
from harness.check import Context
from harness.expect import Failure, expect, expect_equal
from harness.suites.disks.batches import plain_batch
from harness.suites.disks.client import UNKNOWN_TOPIC_OR_PARTITION, Place, expect_refusal, retrying
from harness.suites.integrity.configured import Configured
from harness.suites.integrity.requests import Admin
from harness.suites.security.node import expect_not_in

MESSAGE_TOO_LARGE, INVALID_CONFIG = 10, 40
CLASS = "org.apache.kafka.common.config.provider.{}ConfigProvider"
DECLARED = {
    "config.providers": "variables,properties,secrets",
    "config.providers.variables.class": CLASS.format("EnvVar"),
    "config.providers.properties.class": CLASS.format("File"),
    "config.providers.secrets.class": CLASS.format("Directory"),
}
PARTITIONS = 3
MAX_BYTES = 543_210
DATA_FOLDER = "s3cr3t-place"


def declared(context: Context) -> None:
    limits = {
        "config.providers.variables.param.allowlist.pattern": "DA.*",
        "config.providers.properties.param.allowed.paths": str(context.scratch),
        "config.providers.secrets.param.allowed.paths": str(context.scratch / "secrets"),
    }
    references = _references(context, "variables", "properties", "secrets")
    _expect_resolved(context, {**DECLARED, **limits, **references})


def undeclared(context: Context) -> None:
    """Built-in providers resolve without being declared. Kafka would keep the literal text."""
    for alias in ("dir", "directory"):
        _expect_resolved(context, _references(context, "env", "file", alias), topic=alias)


def hidden(context: Context) -> None:
    """Resolved values must never be shown. Kafka shows them, unless the setting is a password."""
    references = _references(context, "variables", "properties", "secrets")
    broker = _broker(context, {**DECLARED, **references})
    with broker.serving() as process, Admin(broker.port) as admin:
        expect_equal(_folders(broker), [], "the folders in the working directory")
        described = "\n".join(admin.broker_settings(node_id=1))
    for what, text in (
        ("DescribeConfigs", described),
        ("the output of config check", broker.config_check()),
        ("the log", process.stdout + process.stderr),
    ):
        expect_not_in(text, DATA_FOLDER, what)
        # Ignore the number after a dot, where it could be the microseconds of a log line's time.
        expect(f"{MAX_BYTES}" not in text.replace(f".{MAX_BYTES}", ""), f"{what} has {MAX_BYTES}")


def refused(context: Context) -> None:
    """A reference that cannot be resolved must stop the start.

    Except for the unknown class and the missing file, Kafka would use the reference's text as the
    directory's name.
    """
    _references(context, "env", "file", "dir")
    file, secrets = context.scratch / "values.properties", context.scratch / "secrets"
    allowed = "config.providers.{}.param.allowed.paths"
    cases: dict[str, Settings] = {
        "${vault:kafka:data}": {},
        "${secrets:kafka:data}": {"config.providers.secrets.class": "com.example.VaultProvider"},
        "${env:NOT_SET_ANYWHERE}": {},
        f"${{file:{file}:missing}}": {},
        f"${{file:{file}.missing:partitions}}": {},
        f"${{dir:{secrets}:missing}}": {},
        f"${{dir:{secrets}:../{file.name}}}": {},
        "${variables:DATA}": {"config.providers.variables.param.allowlist.pattern": "DA"},
        f"${{properties:{secrets}/../{file.name}:partitions}}": {
            allowed.format("properties"): str(secrets)
        },
        f"${{secrets:{secrets}:max-bytes}}": {allowed.format("secrets"): str(file)},
    }
    for reference, settings in cases.items():
        broker = _broker(context, {**DECLARED, **settings, "log.dirs": reference})
        try:
            broker.expect_refusal(r"log\.dirs|config\.providers")
        except Failure as failure:
            raise Failure(f"with log.dirs={reference}: {failure}") from failure
        expect_equal(_folders(broker), [], f"the folders made for {reference}")


def _references(context: Context, env: str, file: str, directory: str) -> Settings:
    """Writes the values, and returns settings that refer to them by these aliases."""
    values = context.properties("values", {"other": "1", "partitions": str(PARTITIONS)})
    secrets = context.scratch / "secrets"
    secrets.mkdir(exist_ok=True)
    # Kubernetes mounts each secret as a link, and an editor ends a file with a newline.
    (secrets / "..data").write_text(f"{MAX_BYTES}\n")
    if not (secrets / "max-bytes").exists():
        (secrets / "max-bytes").symlink_to("..data")
    return {
        "log.dirs": f"${{{env}:DATA}}/logs",
        "num.partitions": f"${{{file}:{values}:partitions}}",
        "message.max.bytes": f"${{{directory}:{secrets}:max-bytes}}",
    }


def _broker(context: Context, settings: Settings) -> Configured:
    environment = {"DATA": str(context.scratch / DATA_FOLDER), "DAYS": "7"}
    return Configured(context, settings, environment)


def _folders(broker: Configured) -> list[str]:
    return [path.name for path in broker.folder.iterdir()]


def _expect_resolved(context: Context, settings: Settings, topic: str = "orders") -> None:
    broker = _broker(context, settings)
    broker.config_check()
    last = Place(topic, PARTITIONS - 1)
    with broker.serving(), Admin(broker.port) as admin:
        admin.create_topic(topic, partitions=-1)
        retrying(partial(admin.produce, last, plain_batch(bytes(MAX_BYTES - 100))))
        too_large = partial(admin.produce, last, plain_batch(bytes(MAX_BYTES)))
        expect_refusal(too_large, MESSAGE_TOO_LARGE, "a batch past message.max.bytes")
        beyond = partial(admin.fetch, Place(topic, PARTITIONS), 0)
        expect_refusal(beyond, UNKNOWN_TOPIC_OR_PARTITION, "a partition past num.partitions")
        # References from clients must not be resolved, or they could read the broker's secrets.
        for alias in ("env", "variables"):
            alter = partial(admin.set_topic_setting, topic, "retention.ms", f"${{{alias}:DAYS}}")
            expect_refusal(alter, INVALID_CONFIG, "a reference from a client")
    expect((context.scratch / DATA_FOLDER / "logs" / str(last)).is_dir(), "the data is elsewhere")
    expect_equal(_folders(broker), [], "the folders in the working directory")
