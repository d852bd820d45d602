package differential;

import differential.wire.Broker;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The command line. */
final class Options {
    static final String USAGE = """
            usage: run --ottla BROKER --kafka BROKER [OPTION]... [CASE]...
                   run --list | --lint

              BROKER        HOST:PORT,PORT: the PLAINTEXT and the SASL_PLAINTEXT listener
              CASE          a name from --list, a family (fetch), or a pattern ('*static*')
              --seeds A,B   seeds of the random sequences (default 1 to 12)
              --jobs N      scripts running at once (default 16)
              --self-check  the --ottla broker is Kafka too: test the versions in
                            self-check-versions.txt, and allow no difference at all
            """;
    private static final Pattern BROKER = Pattern.compile("(.+):(\\d+),(\\d+)");
    private static final List<Long> DEFAULT_SEEDS = List.of(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L);

    Broker ottla;
    Broker kafka;
    List<Long> seeds = DEFAULT_SEEDS;
    int jobs = 16;
    boolean list;
    boolean selfCheck;
    final List<String> cases = new ArrayList<>();

    Options(String[] arguments) {
        for (Iterator<String> rest = List.of(arguments).iterator(); rest.hasNext(); ) {
            String argument = rest.next();
            switch (argument) {
                case "--ottla" -> ottla = broker(value(argument, rest));
                case "--kafka" -> kafka = broker(value(argument, rest));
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

    private static Broker broker(String text) {
        Matcher parts = BROKER.matcher(text);
        if (!parts.matches()) {
            throw new IllegalArgumentException("expected HOST:PORT,PORT, not " + text);
        }
        return new Broker(new InetSocketAddress(parts.group(1), Integer.parseInt(parts.group(2))),
                new InetSocketAddress(parts.group(1), Integer.parseInt(parts.group(3))));
    }
}
