package differential.script;

import differential.wire.Cluster;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;

/**
 * Asks whoever started the nodes to stop or start one, since this program does not own their
 * processes. It prints a line and waits for a line of input, which a person or the harness gives.
 */
final class Operator {
    private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Operator() {}

    /** Returns when the node has finished a controlled shutdown. */
    static void stop(Cluster cluster, int node) {
        ask("stop", cluster, node);
    }

    /** Returns when the node serves requests again. It may still be outside the ISR. */
    static void start(Cluster cluster, int node) {
        ask("start", cluster, node);
    }

    /** harness/suites/differential.py matches this wording. */
    private static synchronized void ask(String action, Cluster cluster, int node) {
        System.out.printf("differential: %s node %d of %s, then press Enter%n", action, node, cluster.product());
        try {
            if (INPUT.readLine() == null) {
                throw new IllegalStateException("standard input is closed, so nobody can " + action + " node " + node);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
