package differential;

import differential.compare.Trial;
import differential.script.Case;
import differential.script.Session;
import differential.script.Transcript;
import differential.script.Versions;
import differential.wire.Cluster;
import differential.wire.Connection;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Runs each case on Kafka and on ottla at each of its versions. */
final class Runner {
    /** Each timeout costs the whole of a script's patience, so a broker that hangs would drag a run out. */
    private static final int MOST_TIMEOUTS = 48;

    /** @param complete false if the run was cut short, and some trials are missing */
    record Result(List<Trial> trials, boolean complete) {
        Result and(Result later) {
            return new Result(Stream.concat(trials.stream(), later.trials.stream()).toList(), complete && later.complete);
        }
    }

    private final AtomicInteger timeouts = new AtomicInteger();
    private final Options options;
    private final Versions versions;
    private final ExecutorService pool;

    private Runner(Options options, Versions versions) {
        this.options = options;
        this.versions = versions;
        this.pool = Executors.newFixedThreadPool(options.jobs);
    }

    static Result run(Options options, Versions versions, List<Case> cases) {
        Runner runner = new Runner(options, versions);
        try {
            List<Trial> trials = runner.runAll(cases);
            boolean cutShort = trials.removeIf(trial -> trial.kafka() == null || trial.ottla() == null);
            return new Result(trials, !cutShort);
        } finally {
            runner.pool.shutdownNow();
        }
    }

    private List<Trial> runAll(List<Case> cases) {
        List<CompletableFuture<Trial>> started = new ArrayList<>();
        for (Case subject : cases) {
            if (!runsAlone(subject)) {
                versionsOf(subject).forEach(version -> started.add(start(subject, version)));
            }
        }
        List<Trial> trials = new ArrayList<>();
        started.forEach(trial -> trials.add(trial.join()));
        for (Case subject : cases) {
            if (runsAlone(subject)) {
                versionsOf(subject).forEach(version -> trials.add(runAlone(subject, version)));
            }
        }
        return trials;
    }

    private static boolean runsAlone(Case subject) {
        return subject.kind() == Case.Kind.EXCLUSIVE || subject.kind() == Case.Kind.RESTARTING;
    }

    /** One side after the other, since in a self-check both may be the same broker. */
    private Trial runAlone(Case subject, int version) {
        return new Trial(subject, version, runScript(options.kafka, subject, version), runScript(options.ottla, subject, version));
    }

    private List<Integer> versionsOf(Case subject) {
        List<Integer> all = versions.of(subject.api()).stream()
                .filter(version -> version >= subject.oldest() && version <= subject.newest())
                .toList();
        boolean once = subject.kind() == Case.Kind.RANDOM || subject.kind() == Case.Kind.RESTARTING;
        return once && !all.isEmpty() ? List.of(all.get(all.size() - 1)) : all;
    }

    private CompletableFuture<Trial> start(Case subject, int version) {
        return start(options.kafka, subject, version).thenCombine(
                start(options.ottla, subject, version), (kafka, ottla) -> new Trial(subject, version, kafka, ottla));
    }

    private CompletableFuture<Transcript> start(Cluster cluster, Case subject, int version) {
        return CompletableFuture.supplyAsync(() -> runScript(cluster, subject, version), pool);
    }

    /** Returns null once too many scripts have timed out. */
    private Transcript runScript(Cluster cluster, Case subject, int version) {
        if (timeouts.get() >= MOST_TIMEOUTS) {
            return null;
        }
        long start = System.nanoTime();
        Transcript transcript = Session.run(cluster, versions, subject, version);
        if (transcript.failure() != null && TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start) >= Connection.PATIENCE_MS) {
            timeouts.incrementAndGet();
        }
        return transcript;
    }
}
