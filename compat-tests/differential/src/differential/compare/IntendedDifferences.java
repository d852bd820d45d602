package differential.compare;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The differences from Kafka that are on purpose. The file's header gives its format. */
public final class IntendedDifferences {
    private static final String FORMAT = "API | case: step | field | ottla's value | reason";
    private static final Pattern ALTERNATIVES = Pattern.compile("(?<!\\\\)\\{(.*?)(?<!\\\\)}");
    private static final Pattern COMMA = Pattern.compile("(?<!\\\\),");
    private static final Pattern STAR = Pattern.compile("(?<!\\\\)\\*");
    private static final Pattern ESCAPE = Pattern.compile("\\\\([*{},])");

    private record Entry(Path file, String line, Pattern api, Pattern step, Pattern path, Pattern ottla) {}

    private final List<Entry> entries = new ArrayList<>();
    private final Set<Entry> matched = new HashSet<>();

    /** Allows what the files list, and so nothing if there are none. */
    public IntendedDifferences(List<Path> files) throws IOException {
        for (Path file : files) {
            read(file);
        }
    }

    private void read(Path file) throws IOException {
        for (String line : Files.readAllLines(file)) {
            if (line.isBlank() || line.startsWith("#")) {
                continue;
            }
            String[] columns = line.strip().split("\\s*\\|\\s*", 5);
            if (columns.length < 5 || Arrays.asList(columns).contains("")) {
                throw new IllegalArgumentException(file + ": expected '" + FORMAT + "' in: " + line);
            }
            for (String patterns : expand(String.join(" | ", Arrays.copyOf(columns, 4)))) {
                List<Pattern> globs = Arrays.stream(patterns.split(" \\| ", -1)).map(IntendedDifferences::glob).toList();
                entries.add(new Entry(file, patterns, globs.get(0), globs.get(1), globs.get(2), globs.get(3)));
            }
        }
    }

    /** One text for each choice of alternatives, so that each can go stale on its own. */
    private static List<String> expand(String text) {
        Matcher group = ALTERNATIVES.matcher(text);
        if (!group.find()) {
            return List.of(text);
        }
        String head = text.substring(0, group.start());
        List<String> tails = expand(text.substring(group.end()));
        return Arrays.stream(COMMA.split(group.group(1), -1))
                .flatMap(choice -> tails.stream().map(tail -> head + choice + tail))
                .toList();
    }

    boolean allow(String caseName, Difference difference) {
        List<Entry> matching = entries.stream()
                .filter(entry -> entry.api.matcher(difference.step().api().name).matches()
                        && entry.step.matcher(caseName + ": " + difference.step().label()).matches()
                        && entry.path.matcher(difference.path()).matches()
                        && entry.ottla.matcher(difference.ottla()).matches())
                .toList();
        matched.addAll(matching);
        return !matching.isEmpty();
    }

    /** The entries of one file that have excused nothing so far. */
    public List<String> unused(Path file) {
        return entries.stream().filter(entry -> entry.file.equals(file) && !matched.contains(entry)).map(Entry::line).toList();
    }

    /** In a glob, {@code *} stands for any text, and all else, escaped or not, for itself. */
    public static Pattern glob(String glob) {
        return Pattern.compile(Arrays.stream(STAR.split(glob, -1))
                .map(literal -> Pattern.quote(ESCAPE.matcher(literal).replaceAll("$1")))
                .collect(Collectors.joining(".*")));
    }
}
