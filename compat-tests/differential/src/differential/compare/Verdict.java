package differential.compare;

import differential.script.Case;
import differential.script.Transcript.Step;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedSet;
import java.util.TreeSet;

/** The outcome of one case over all its versions. A finding that several versions share is listed once. */
public final class Verdict {
    private record Finding(String where, String detail) {}

    private final String name;
    private final Map<Finding, SortedSet<Integer>> findings = new LinkedHashMap<>();
    private int compared;
    private int excused;

    public Verdict(Case subject, List<Trial> trials, IntendedDifferences intended) {
        name = subject.name();
        if (trials.isEmpty()) {
            findings.put(new Finding("not run", "    no version of " + subject.api().name + " that it needs is advertised\n"),
                    new TreeSet<>());
        }
        trials.forEach(trial -> judge(trial, intended));
    }

    private void judge(Trial trial, IntendedDifferences intended) {
        List<Step> kafka = trial.kafka().steps();
        List<Step> ottla = trial.ottla().steps();
        for (int i = 0; i < Math.min(kafka.size(), ottla.size()); i++) {
            if (!kafka.get(i).label().equals(ottla.get(i).label())) {
                add(trial.version(), "the scripts parted ways", values(kafka.get(i).label(), ottla.get(i).label()));
                return;
            }
            // Once a random sequence has diverged, what follows only repeats that difference.
            if (!agree(trial, kafka.get(i), ottla.get(i), intended) && trial.subject().kind() == Case.Kind.RANDOM) {
                return;
            }
        }
        if (trial.kafka().failure() != null) {
            add(trial.version(), "stopped on Kafka " + position(kafka), "    " + trial.kafka().failure() + "\n");
        }
        if (trial.ottla().failure() != null) {
            add(trial.version(), "stopped on ottla " + position(ottla), "    " + trial.ottla().failure() + "\n");
        } else if (trial.kafka().failure() == null && kafka.size() != ottla.size()) {
            add(trial.version(), "number of steps", values(kafka.size(), ottla.size()));
        }
    }

    private boolean agree(Trial trial, Step kafka, Step ottla, IntendedDifferences intended) {
        compared++;
        boolean agree = true;
        for (Difference difference : Difference.between(kafka, ottla)) {
            if (intended.allow(name, difference)) {
                excused++;
                continue;
            }
            agree = false;
            boolean ownApi = kafka.api() == trial.subject().api();
            String api = ownApi ? kafka.api().name : kafka.api().name + " v" + kafka.version();
            add(ownApi ? kafka.version() : trial.version(), kafka.label() + " | " + api + " | " + difference.path(),
                    values(difference.kafka(), difference.ottla()) + difference.messages());
        }
        return agree;
    }

    private void add(int version, String where, String detail) {
        findings.computeIfAbsent(new Finding(where, detail), unseen -> new TreeSet<>()).add(version);
    }

    public boolean passed() {
        return findings.isEmpty();
    }

    public int comparedAnswers() {
        return compared;
    }

    public int excusedDifferences() {
        return excused;
    }

    public String report(int mostFindings) {
        StringBuilder text = new StringBuilder("FAIL " + name + "\n");
        findings.entrySet().stream().limit(mostFindings).forEach(entry -> text
                .append("  ").append(entry.getKey().where())
                .append(" | case at ").append(ranges(entry.getValue())).append('\n')
                .append(entry.getKey().detail()));
        if (findings.size() > mostFindings) {
            text.append("  ... and ").append(findings.size() - mostFindings).append(" more\n");
        }
        return text.toString();
    }

    private static String position(List<Step> steps) {
        return steps.isEmpty() ? "before the first step" : "after '" + steps.get(steps.size() - 1).label() + "'";
    }

    private static String values(Object kafka, Object ottla) {
        return "    Kafka: " + kafka + "\n    ottla: " + ottla + "\n";
    }

    private static String ranges(SortedSet<Integer> versions) {
        List<String> ranges = new ArrayList<>();
        for (int first : versions) {
            if (!versions.contains(first - 1)) {
                int last = first;
                while (versions.contains(last + 1)) {
                    last++;
                }
                ranges.add(first == last ? "v" + first : "v" + first + "-" + last);
            }
        }
        return ranges.isEmpty() ? "no version" : String.join(", ", ranges);
    }
}
