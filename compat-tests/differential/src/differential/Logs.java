package differential;

import differential.compare.Trial;
import differential.script.Transcript;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Function;

/** Writes both brokers' transcripts of a case, one answer a line so that grep and diff work on them. */
final class Logs {
    private Logs() {}

    static void write(Path folder, String caseName, List<Trial> trials) throws IOException {
        String stem = caseName.replace('/', '.');
        Files.writeString(folder.resolve(stem + ".kafka.txt"), render(trials, Trial::kafka));
        Files.writeString(folder.resolve(stem + ".ottla.txt"), render(trials, Trial::ottla));
    }

    private static String render(List<Trial> trials, Function<Trial, Transcript> side) {
        StringBuilder text = new StringBuilder();
        for (Trial trial : trials) {
            text.append("== %s v%d\n".formatted(trial.subject().api().name, trial.version()));
            Transcript transcript = side.apply(trial);
            for (Transcript.Step step : transcript.steps()) {
                text.append("%s | %s v%d\n  > %s\n  < %s\n"
                        .formatted(step.label(), step.api().name, step.version(), step.request(), step.answer()));
            }
            if (transcript.failure() != null) {
                text.append("stopped: ").append(transcript.failure()).append('\n');
            }
        }
        return text.toString();
    }
}
