package differential.compare;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The differences from Kafka that are on purpose. The file's header gives its format. */
public final class IntendedDifferences {
    private record Entry(String line, Pattern api, Pattern step, Pattern path) {}

    private final List<Entry> entries = new ArrayList<>();
    private final Set<Entry> matched = new HashSet<>();

    /** Allows nothing. */
    public IntendedDifferences() {}

    public IntendedDifferences(Path file) throws IOException {
        for (String line : Files.readAllLines(file)) {
            if (line.isBlank() || line.startsWith("#")) {
                continue;
            }
            String[] columns = line.strip().split("\\s*\\|\\s*", 4);
            if (columns.length < 4 || columns[3].isEmpty()) {
                throw new IllegalArgumentException(file + ": expected 'API | case: step | field | reason' in: " + line);
            }
            entries.add(new Entry(line, glob(columns[0]), glob(columns[1]), glob(columns[2])));
        }
    }

    boolean allow(String caseName, Difference difference) {
        List<Entry> matching = entries.stream()
                .filter(entry -> entry.api.matcher(difference.step().api().name).matches()
                        && entry.step.matcher(caseName + ": " + difference.step().label()).matches()
                        && entry.path.matcher(difference.path()).matches())
                .toList();
        matched.addAll(matching);
        return !matching.isEmpty();
    }

    /** The entries that have excused nothing so far. */
    public List<String> unused() {
        return entries.stream().filter(entry -> !matched.contains(entry)).map(Entry::line).toList();
    }

    /** In a glob, {@code *} stands for any text and all else for itself. */
    public static Pattern glob(String glob) {
        return Pattern.compile(
                Arrays.stream(glob.split("\\*", -1)).map(Pattern::quote).collect(Collectors.joining(".*")));
    }
}
