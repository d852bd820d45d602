package differential;

import differential.wire.Broker;
import differential.wire.Cluster;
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
            usage: run [--layout NAME] --ottla NODE[/NODE/NODE] --kafka NODE[/NODE/NODE] [OPTION]... [CASE]...
                   run [--layout NAME] --list
                   run --lint

              NAME          one-node (the default), three-nodes, tiered, tiered-three-nodes or log-dirs
              NODE          HOST:PORT,PORT: the PLAINTEXT and the SASL_PLAINTEXT listener.
                            Three nodes are given in the order of their ids, 1 to 3.
              CASE          a name from --list, a family (fetch), or a pattern ('*static*')
              --seeds A,B   seeds of the random sequences (default 1 to 12)
              --jobs N      scripts running at once (default 16)
              --self-check  the --ottla broker is Kafka too: test the versions in
                            self-check-versions.txt, and allow no difference at all
            """;
    private static final Pattern BROKER = Pattern.compile("(.+):(\\d+),(\\d+)");
    private static final List<Long> DEFAULT_SEEDS = List.of(1L, 2L, 3L, 4L, 5L, 6L, 7L, 8L, 9L, 10L, 11L, 12L);

    Cluster ottla;
    Cluster kafka;
    List<Long> seeds = DEFAULT_SEEDS;
    int jobs = 16;
    boolean list;
    boolean selfCheck;
    Layout layout = Layout.ONE_NODE;
    final List<String> cases = new ArrayList<>();

    Options(String[] arguments) {
        for (Iterator<String> rest = List.of(arguments).iterator(); rest.hasNext(); ) {
            String argument = rest.next();
            switch (argument) {
                case "--ottla" -> ottla = cluster("ottla", value(argument, rest));
                case "--kafka" -> kafka = cluster("Kafka", value(argument, rest));
                case "--seeds" -> seeds = Arrays.stream(value(argument, rest).split(",")).map(Long::valueOf).toList();
                case "--jobs" -> jobs = Integer.parseInt(value(argument, rest));
                case "--layout" -> layout = Layout.named(value(argument, rest));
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
        if (list) {
            return;
        }
        if (ottla == null || kafka == null) {
            throw new IllegalArgumentException("both --ottla and --kafka are required");
        }
        if (ottla.nodes().size() != layout.nodes || kafka.nodes().size() != layout.nodes) {
            throw new IllegalArgumentException("in the layout " + layout + ", --ottla and --kafka each take " + layout.nodes + " node(s)");
        }
    }

    private static String value(String option, Iterator<String> rest) {
        if (!rest.hasNext()) {
            throw new IllegalArgumentException(option + " needs a value");
        }
        return rest.next();
    }

    private static Cluster cluster(String product, String text) {
        return new Cluster(product, Arrays.stream(text.split("/")).map(Options::broker).toList());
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
