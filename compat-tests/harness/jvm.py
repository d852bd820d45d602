"""Starts JVMs quickly. A run starts hundreds, and most of them live for about a second."""

from functools import cache
from pathlib import Path

from harness import toolchain
from harness.paths import KAFKA

# A short-lived JVM spends most of its time compiling, unless told not to.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:-UseG1GC", "-XX:+UseSerialGC")
LOG4J = f"-Dlog4j2.configurationFile={KAFKA.parent}/log4j2.properties"
WARMUP = KAFKA.parent / "Warmup.java"


def java(classpath: str, *, archive: bool = True) -> list[str]:
    """The command, up to the main class. `classpath` starts with jars that include a client.

    Making an archive takes about ten seconds, which a class path that is seldom used cannot repay.
    """
    flags = _flags(classpath.partition(":")[0]) if archive else QUICK_JVM
    return ["java", *flags, "-cp", classpath]


def tool_options() -> str:
    """KAFKA_OPTS for Kafka's tools. As one of a check's needs, it gets them ready."""
    return " ".join(_flags(toolchain.kafka_classpath()))


@cache
def _flags(jars: str) -> tuple[str, ...]:
    # A JVM does without an archive that does not suit it, and must not say so in its output.
    return *QUICK_JVM, f"-XX:SharedArchiveFile={_class_archive(jars)}", "-Xlog:cds*=off"


def _class_archive(jars: str) -> Path:
    """The classes that the clients in `jars` load, parsed and verified. It halves a start."""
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

    # An archive holds for one JVM, and for jars of unchanged times.
    times = sorted((jar.name, jar.stat().st_mtime_ns) for jar in library.glob("*.jar"))
    version = f"{toolchain.call(['java', '--version'])}{times}"
    return toolchain.cached(f"{library.name}-archive", [WARMUP], build, version) / "classes.jsa"
