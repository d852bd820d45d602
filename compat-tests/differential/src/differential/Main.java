package differential;

import differential.compare.Coverage;
import differential.compare.IntendedDifferences;
import differential.compare.Trial;
import differential.compare.Verdict;
import differential.fixtures.InternalTopics;
import differential.fixtures.Quorum;
import differential.fixtures.Telemetry;
import differential.script.Case;
import differential.script.Session;
import differential.script.Versions;
import differential.wire.Cluster;
import differential.wire.Connection;
import differential.wire.User;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Sends the same requests to ottla and to Apache Kafka, and fails on any unexplained difference. */
public final class Main {
    private static final Path HOME = Path.of(System.getProperty("differential.home"));
    private static final Path LOGS = Path.of(System.getProperty("differential.logs"));
    private static final int FINDINGS_SHOWN_PER_CASE = 8;

    private Main() {}

    public static void main(String[] arguments) throws IOException {
        try {
            Options options = new Options(arguments);
            List<Case> cases = select(options.layout.cases(options.seeds), options.cases);
            if (options.list) {
                cases.forEach(subject -> System.out.println(subject.name()));
            } else if (!run(options, cases)) {
                System.exit(1);
            }
        } catch (IllegalArgumentException e) {
            System.err.print("differential: " + e.getMessage() + "\n" + Options.USAGE);
            System.exit(2);
        } catch (IllegalStateException | UncheckedIOException e) {
            System.err.println("differential: " + e.getMessage());
            System.exit(1);
        }
    }

    private static List<Case> select(List<Case> all, List<String> wanted) {
        List<Case> selected = new ArrayList<>();
        for (String name : wanted) {
            Pattern pattern = Pattern.compile(IntendedDifferences.glob(name).pattern() + "(/.*)?");
            if (!selected.addAll(all.stream().filter(subject -> pattern.matcher(subject.name()).matches()).toList())) {
                throw new IllegalArgumentException("no case matches " + name);
            }
        }
        return wanted.isEmpty() ? all : selected.stream().distinct().toList();
    }

    private static boolean run(Options options, List<Case> cases) throws IOException {
        long start = System.nanoTime();
        Path ownList = HOME.resolve(options.layout.intendedDifferences());
        List<Path> lists = Stream.of(HOME.resolve(Layout.ONE_NODE.intendedDifferences()), ownList)
                .distinct()
                .filter(Files::exists)
                .toList();
        IntendedDifferences intended = new IntendedDifferences(options.selfCheck ? List.of() : lists);
        for (Cluster cluster : List.of(options.kafka, options.ottla)) {
            Session.prepare(cluster, Versions.advertisedBy(cluster.node(1).plaintext()), Telemetry::enable);
        }
        Versions versions = Versions.advertisedBy(options.ottla.node(1).plaintext());
        if (options.selfCheck) {
            versions.limitTo(selfCheckVersions());
        }
        boolean random = cases.stream().anyMatch(subject -> subject.kind() == Case.Kind.RANDOM);
        System.out.println("differential: running " + cases.size() + " cases" + (random ? ", seeds " + options.seeds : ""));
        if (options.layout.nodes > 1) {
            Session.prepare(options.kafka, versions, InternalTopics::place);
            Session.prepare(options.ottla, versions, InternalTopics::place);
        }
        Map<Boolean, List<Case>> restarting =
                cases.stream().collect(Collectors.partitioningBy(subject -> subject.kind() == Case.Kind.RESTARTING));
        int epoch = controllerEpoch(options.kafka);
        Runner.Result result = Runner.run(options, versions, restarting.get(false));
        // The epoch is compared before any node is stopped, since that node may be the active controller.
        boolean controllerResigned = controllerEpoch(options.kafka) != epoch;
        if (result.complete()) {
            result = result.and(Runner.run(options, versions, restarting.get(true)));
        }
        List<Trial> trials = result.trials();

        Path logs = LOGS.resolve(options.layout.toString());
        Files.createDirectories(logs);
        List<Verdict> verdicts = new ArrayList<>();
        for (Case subject : cases) {
            List<Trial> own = trials.stream().filter(trial -> trial.subject() == subject).toList();
            Logs.write(logs, subject.name(), own);
            if (result.complete() || !own.isEmpty()) {
                verdicts.add(new Verdict(subject, own, intended));
            }
        }
        List<Verdict> failed = verdicts.stream().filter(verdict -> !verdict.passed()).toList();
        int shown = cases.size() == 1 ? Integer.MAX_VALUE : FINDINGS_SHOWN_PER_CASE;
        failed.forEach(verdict -> System.out.print(verdict.report(shown)));
        Files.writeString(logs.resolve("differences.txt"),
                failed.stream().map(verdict -> verdict.report(Integer.MAX_VALUE)).collect(Collectors.joining()));

        List<String> gaps = new ArrayList<>();
        if (controllerResigned) {
            gaps.add("Kafka's controller resigned, which disturbs other cases: look for 'Renouncing leadership' in its log");
        }
        if (!result.complete()) {
            gaps.add("too many scripts timed out, so the rest were not run");
        } else if (options.cases.isEmpty()) {
            // The other layouts run only some of the APIs, so the one-node run is what proves coverage.
            if (options.layout == Layout.ONE_NODE) {
                gaps.addAll(Coverage.gaps(versions, trials));
            }
            intended.unused(ownList).forEach(line -> gaps.add("intended difference no longer occurs: " + line));
        }
        gaps.forEach(gap -> System.out.println("FAIL " + gap));
        System.out.printf("differential: %d of %d cases passed; %d answers compared, %d intended differences, %d s%n",
                verdicts.size() - failed.size(), cases.size(),
                verdicts.stream().mapToInt(Verdict::comparedAnswers).sum(),
                verdicts.stream().mapToInt(Verdict::excusedDifferences).sum(),
                (System.nanoTime() - start) / 1_000_000_000);
        System.out.println("differential: transcripts and differences.txt are in " + logs);
        return failed.isEmpty() && gaps.isEmpty();
    }

    /** Kafka's controller resigns whenever a request makes it throw an unexpected exception. */
    private static int controllerEpoch(Cluster cluster) {
        try (Connection connection = cluster.node(1).connect(User.ADMIN)) {
            return connection.call(Quorum.describeMetadataLog().at(0)).at("/topics/0/partitions/0/leaderEpoch").asInt();
        }
    }

    private static Map<String, Integer> selfCheckVersions() throws IOException {
        return Files.readAllLines(HOME.resolve("self-check-versions.txt")).stream()
                .filter(line -> !line.isBlank() && !line.startsWith("#"))
                .map(line -> line.split(" "))
                .collect(Collectors.toMap(columns -> columns[0], columns -> Integer.valueOf(columns[1])));
    }
}
