"""Starts JVMs quickly. A run starts hundreds, and most of them live for about a second."""

from functools import cache
from pathlib import Path

from harness import toolchain
from harness.paths import KAFKA

# Limit just-in-time compilation, on which a short-lived JVM would spend most of its time.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:-UseG1GC", "-XX:+UseSerialGC")
LOG4J = f"-Dlog4j2.configurationFile={KAFKA.parent}/log4j2.properties"
WARMUP = KAFKA.parent / "Warmup.java"


def java(classpath: str, *, archive: bool = True) -> list[str]:
    """Returns the java command, up to the main class.

    `classpath` must start with jars that include a Kafka client.

    `archive` uses a class data sharing archive for a faster start. Building one takes about ten
    seconds, which is not worth it for a class path that is seldom used.
    """
    flags = _flags(classpath.partition(":")[0]) if archive else QUICK_JVM
    return ["java", *flags, "-cp", classpath]


def tool_options() -> str:
    """Returns KAFKA_OPTS for Kafka's tools. List it in a check's `needs` to prepare them ahead."""
    return " ".join(_flags(toolchain.kafka_classpath()))


@cache
def _flags(jars: str) -> tuple[str, ...]:
    # A JVM ignores an incompatible archive. Silence its warning, which would mix with the output.
    return *QUICK_JVM, f"-XX:SharedArchiveFile={_class_archive(jars)}", "-Xlog:cds*=off"


def _class_archive(jars: str) -> Path:
    """Builds a class data sharing archive of the classes that the clients in `jars` load.

    It halves the time that a JVM takes to start.
    """
    library = Path(jars).parent

    def build(folder: Path) -> None:
        warmup = toolchain.java_classes(f"{library.name}-warmup", [WARMUP], jars)
        listing = folder / "classes.txt"
        record = [*QUICK_JVM, LOG4J, f"-XX:DumpLoadedClassList={listing}"]
        toolchain.call(["java", *record, "-cp", warmup, "Warmup"])
        files = [
            f"-XX:SharedClassListFile={listing}",
            f"-XX:SharedArchiveFile={folder}/classes.jsa",
        ]
        toolchain.call(["java", "-Xshare:dump", *files, "-cp", jars])

    # An archive is valid only for the same JVM, and for jars with the same modification times.
    times = sorted((jar.name, jar.stat().st_mtime_ns) for jar in library.glob("*.jar"))
    version = f"{toolchain.call(['java', '--version'])}{times}"
    return toolchain.cached(f"{library.name}-archive", [WARMUP], build, version) / "classes.jsa"
