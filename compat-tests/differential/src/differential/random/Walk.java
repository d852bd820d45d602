package differential.random;

import com.fasterxml.jackson.databind.JsonNode;
import differential.script.Session;
import differential.wire.Request;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;

/**
 * A seeded sequence of moves. Its choices depend only on the seed and on earlier answers, so two
 * brokers get the same requests for as long as they agree.
 */
abstract class Walk {
    private static final int MOVES = 120;

    protected final Session s;

    private final Random random;
    private final List<Runnable> moves = new ArrayList<>();
    private int steps;

    Walk(Session s, long seed) {
        this.s = s;
        // Neighbouring seeds would otherwise start with nearly the same numbers.
        this.random = new Random(seed * 0x9E3779B97F4A7C15L);
    }

    /** Compares the state that the moves have left behind. */
    protected abstract void conclude();

    final void run() {
        for (int i = 0; i < MOVES; i++) {
            pick(moves).run();
        }
        conclude();
    }

    protected final void move(int weight, Runnable move) {
        moves.addAll(Collections.nCopies(weight, move));
    }

    protected final int below(int bound) {
        return random.nextInt(bound);
    }

    protected final boolean oneIn(int odds) {
        return below(odds) == 0;
    }

    protected final <T> T pick(List<T> choices) {
        return choices.get(below(choices.size()));
    }

    protected final String label(String what) {
        return "#" + ++steps + " " + what;
    }

    protected final JsonNode check(String what, Request request) {
        return s.check(label(what), request.version() == null ? since(request.api().oldestVersion(), request) : request);
    }

    protected final Request since(int oldest, Request request) {
        return between(oldest, Short.MAX_VALUE, request);
    }

    /** The request at any advertised version in a range. */
    protected final Request between(int oldest, int newest, Request request) {
        List<Integer> versions = s.versions().of(request.api()).stream().filter(v -> v >= oldest && v <= newest).toList();
        if (versions.isEmpty()) {
            throw new IllegalStateException("needs " + request.api().name + " v" + oldest + ", which is not advertised");
        }
        return request.at(pick(versions));
    }
}
