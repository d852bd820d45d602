package differential;

import differential.cases.Catalogue;
import differential.compare.Coverage;
import differential.compare.IntendedDifferences;
import differential.compare.Trial;
import differential.compare.Verdict;
import differential.fixtures.Quorum;
import differential.script.Case;
import differential.script.Versions;
import differential.wire.Broker;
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

/** Sends the same requests to ottla and to Apache Kafka, and fails on any unexplained difference. */
public final class Main {
    private static final Path HOME = Path.of(System.getProperty("differential.home"));
    private static final Path LOGS = Path.of(System.getProperty("differential.logs"));
    private static final int FINDINGS_SHOWN_PER_CASE = 8;

    private Main() {}

    public static void main(String[] arguments) throws IOException {
        try {
            Options options = new Options(arguments);
            List<Case> cases = select(Catalogue.all(options.seeds), options.cases);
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
        IntendedDifferences intended = options.selfCheck
                ? new IntendedDifferences()
                : new IntendedDifferences(HOME.resolve("intended-differences.txt"));
        Versions versions = Versions.advertisedBy(options.ottla.plaintext());
        if (options.selfCheck) {
            versions.limitTo(selfCheckVersions());
        }
        boolean random = cases.stream().anyMatch(subject -> subject.kind() == Case.Kind.RANDOM);
        System.out.println("differential: running " + cases.size() + " cases" + (random ? ", seeds " + options.seeds : ""));
        int epoch = controllerEpoch(options.kafka);
        Runner.Result result = Runner.run(options, versions, cases);
        List<Trial> trials = result.trials();

        Files.createDirectories(LOGS);
        List<Verdict> verdicts = new ArrayList<>();
        for (Case subject : cases) {
            List<Trial> own = trials.stream().filter(trial -> trial.subject() == subject).toList();
            Logs.write(LOGS, subject.name(), own);
            if (result.complete() || !own.isEmpty()) {
                verdicts.add(new Verdict(subject, own, intended));
            }
        }
        List<Verdict> failed = verdicts.stream().filter(verdict -> !verdict.passed()).toList();
        int shown = cases.size() == 1 ? Integer.MAX_VALUE : FINDINGS_SHOWN_PER_CASE;
        failed.forEach(verdict -> System.out.print(verdict.report(shown)));
        Files.writeString(LOGS.resolve("differences.txt"),
                failed.stream().map(verdict -> verdict.report(Integer.MAX_VALUE)).collect(Collectors.joining()));

        List<String> gaps = new ArrayList<>();
        if (controllerEpoch(options.kafka) != epoch) {
            gaps.add("Kafka's controller resigned, which disturbs other cases: look for 'Renouncing leadership' in its log");
        }
        if (!result.complete()) {
            gaps.add("too many scripts timed out, so the rest were not run");
        } else if (options.cases.isEmpty()) {
            gaps.addAll(Coverage.gaps(versions, trials));
            intended.unused().forEach(line -> gaps.add("intended difference no longer occurs: " + line));
        }
        gaps.forEach(gap -> System.out.println("FAIL " + gap));
        System.out.printf("differential: %d of %d cases passed; %d answers compared, %d intended differences, %d s%n",
                verdicts.size() - failed.size(), cases.size(),
                verdicts.stream().mapToInt(Verdict::comparedAnswers).sum(),
                verdicts.stream().mapToInt(Verdict::excusedDifferences).sum(),
                (System.nanoTime() - start) / 1_000_000_000);
        System.out.println("differential: transcripts and differences.txt are in " + LOGS);
        return failed.isEmpty() && gaps.isEmpty();
    }

    /** Kafka's controller resigns whenever a request makes it throw an unexpected exception. */
    private static int controllerEpoch(Broker broker) {
        try (Connection connection = broker.connect(User.ADMIN)) {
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
