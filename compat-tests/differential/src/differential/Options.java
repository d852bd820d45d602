package differential;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;

/** The command line. */
final class Options {
    static final String USAGE = """
            usage: run --ottla HOST:PORT --kafka HOST:PORT [OPTION]... [CASE]...
                   run --list | --lint

              CASE          a name from --list, a family (fetch), or a pattern ('*static*')
              --seeds A,B   seeds of the random sequences (default 1 to 12)
              --jobs N      scripts running at once (default 16)
              --self-check  the --ottla broker is a second Kafka: test the versions in
                            self-check-versions.txt, and allow no difference at all
            """;
    private static final List<Long> DEFAULT_SEEDS = List.of(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L);

    InetSocketAddress ottla;
    InetSocketAddress kafka;
    List<Long> seeds = DEFAULT_SEEDS;
    int jobs = 16;
    boolean list;
    boolean selfCheck;
    final List<String> cases = new ArrayList<>();

    Options(String[] arguments) {
        for (Iterator<String> rest = List.of(arguments).iterator(); rest.hasNext(); ) {
            String argument = rest.next();
            switch (argument) {
                case "--ottla" -> ottla = address(value(argument, rest));
                case "--kafka" -> kafka = address(value(argument, rest));
                case "--seeds" -> seeds = Arrays.stream(value(argument, rest).split(",")).map(Long::valueOf).toList();
                case "--jobs" -> jobs = Integer.parseInt(value(argument, rest));
                case "--list" -> list = true;
                case "--self-check" -> selfCheck = true;
                default -> {
                    if (argument.startsWith("-")) {
                        throw new IllegalArgumentException("unknown option " + argument);
                    }
                    cases.add(argument);
                }
            }
        }
        if (!list && (ottla == null || kafka == null)) {
            throw new IllegalArgumentException("both --ottla and --kafka are required");
        }
    }

    private static String value(String option, Iterator<String> rest) {
        if (!rest.hasNext()) {
            throw new IllegalArgumentException(option + " needs a value");
        }
        return rest.next();
    }

    private static InetSocketAddress address(String text) {
        int colon = text.lastIndexOf(':');
        if (colon < 1) {
            throw new IllegalArgumentException("expected HOST:PORT, not " + text);
        }
        return new InetSocketAddress(text.substring(0, colon), Integer.parseInt(text.substring(colon + 1)));
    }
}
