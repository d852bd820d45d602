package differential.script;

import com.fasterxml.jackson.databind.JsonNode;
import differential.wire.Answers;
import differential.wire.Cluster;
import differential.wire.Connection;
import differential.wire.Request;
import differential.wire.User;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * One run of a case against Kafka or against ottla. {@link #check} records an answer for comparison;
 * {@link #setUp} and {@link #await} prepare state and record nothing.
 */
public final class Session {
    private static final long LONGEST_POLL_PAUSE_MS = 100;

    private record Route(int node, User user) {}

    private final Cluster cluster;
    private final Versions versions;
    private final Case subject;
    private final int version;
    // Each broker gets other names, so Kafka against Kafka exposes any reliance on hash order.
    private final String prefix = "d%010x-".formatted(ThreadLocalRandom.current().nextLong(1L << 40));
    private final Masks masks;
    private final List<Transcript.Step> steps = new ArrayList<>();
    private final List<Connection> connections = new ArrayList<>();
    private final Map<Route, Connection> shared = new HashMap<>();
    private final Set<Integer> stoppedNodes = new TreeSet<>();
    private int namesGiven;

    private Session(Cluster cluster, Versions versions, Case subject, int version) {
        this.cluster = cluster;
        this.versions = versions;
        this.subject = subject;
        this.version = version;
        this.masks = new Masks(prefix, cluster);
    }

    public static Transcript run(Cluster cluster, Versions versions, Case subject, int version) {
        Session session = new Session(cluster, versions, subject, version);
        try {
            subject.script().accept(session);
            return new Transcript(session.steps, session.steps.isEmpty() ? "the case compared nothing" : null);
        } catch (RuntimeException e) {
            String cause = e.getCause() == null ? "" : " (" + e.getCause() + ")";
            String what = e instanceof IllegalStateException ? e.getMessage() : e + " at " + e.getStackTrace()[0];
            return new Transcript(session.steps, session.masks.text(what + cause));
        } finally {
            session.connections.forEach(Connection::close);
        }
    }

    /** Runs a script that only prepares the cluster. Throws IllegalStateException if the script fails. */
    public static void prepare(Cluster cluster, Versions versions, Consumer<Session> script) {
        Session session = new Session(cluster, versions, Case.of("preparation", ApiKeys.API_VERSIONS, script), 0);
        try {
            script.accept(session);
        } catch (IllegalStateException e) {
            throw new IllegalStateException("cannot prepare " + cluster.product() + ": " + e.getMessage(), e);
        } finally {
            session.connections.forEach(Connection::close);
        }
    }

    public Cluster cluster() {
        return cluster;
    }

    public List<Integer> runningNodes() {
        return cluster.nodeIds().stream().filter(node -> !stoppedNodes.contains(node)).toList();
    }

    /** Runs part of a {@link Case.Kind#RESTARTING} case while a node is down. The node is started again even if that part fails. */
    public void withoutNode(int node, Runnable script) {
        Operator.stop(cluster, node);
        stoppedNodes.add(node);
        shared.keySet().removeIf(route -> route.node() == node);
        try {
            script.run();
        } finally {
            Operator.start(cluster, node);
            stoppedNodes.remove(node);
        }
    }

    /** The version of the case's own API in this run. */
    public int version() {
        return version;
    }

    /** The version at which {@link #check} sends an API: the newest, except for the case's own. */
    public int version(ApiKeys api) {
        return api == subject.api() ? version : versions.newest(api);
    }

    public Versions versions() {
        return versions;
    }

    public Masks masks() {
        return masks;
    }

    /** A topic, group or transactional id that no other run uses. Transcripts show it as {@code ~name}. */
    public String name(String name) {
        return prefix + name;
    }

    public String freshName(String stem) {
        return name(stem + ++namesGiven);
    }

    /** A view of a broker-wide listing without the entries that belong to other cases. */
    public Consumer<JsonNode> ownEntries(String pointer, String nameField) {
        return answer -> {
            for (var entries = answer.at(pointer).iterator(); entries.hasNext(); ) {
                if (!entries.next().path(nameField).toString().contains(prefix)) {
                    entries.remove();
                }
            }
        };
    }

    /** Sends a request, records its answer, and returns that answer unmasked. */
    public JsonNode check(String label, Request request) {
        Request versioned = versioned(request);
        return record(label, versioned, ask(versioned));
    }

    /** Like {@link #check}, but repeats the request while the broker is still working towards an answer. */
    public JsonNode checkOnce(Predicate<JsonNode> settled, String label, Request request) {
        Request versioned = versioned(request);
        return record(label, versioned, await(label, versioned, settled));
    }

    /** Sends a request whose answer is collected later, because it blocks or is pipelined. */
    public Pending send(Connection connection, Request request) {
        Request versioned = versioned(request);
        int correlationId = connection.send(versioned);
        return label -> record(label, versioned, connection.receive(versioned.api(), versioned.version(), correlationId));
    }

    public Pending start(Request request) {
        return send(connectFor(request), request);
    }

    /** A request in flight. */
    public interface Pending {
        JsonNode check(String label);
    }

    /** Sends an unrecorded request that has to succeed. */
    public JsonNode setUp(Request request) {
        JsonNode answer = ask(request);
        if (!Answers.succeeded(answer)) {
            throw new IllegalStateException("setting up with " + request.api().name + " gave " + brief(request, answer));
        }
        return answer;
    }

    /** Repeats an unrecorded request until its answer meets a condition. */
    public JsonNode await(String what, Request request, Predicate<JsonNode> condition) {
        long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(Connection.PATIENCE_MS);
        for (long pauseMs = 4; ; pauseMs = Math.min(2 * pauseMs, LONGEST_POLL_PAUSE_MS)) {
            JsonNode answer = ask(request);
            if (!answer.has("connection") && condition.test(answer)) {
                return answer;
            }
            if (answer.has("connection") || System.nanoTime() - deadline > 0) {
                throw new IllegalStateException(
                        "gave up waiting for " + what + "; " + request.api().name + " gave " + brief(request, answer));
            }
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(pauseMs));
        }
    }

    /** Sends an unrecorded request, by default at the newest version. */
    public JsonNode ask(Request request) {
        Request versioned = request.version() == null ? request.at(versions.newest(request.api())) : request;
        Route route = routeOf(versioned);
        return Verification.inTurn(cluster.node(route.node()), versioned, () -> shared(route).call(versioned));
    }

    public Connection connect() {
        return connect(User.ADMIN);
    }

    /** A new connection to node 1. A request sent on it is this user's, whichever user and node it names. */
    public Connection connect(User user) {
        return connect(new Route(1, user));
    }

    /** A new connection to the request's node, on which the request's user has logged in. */
    public Connection connectFor(Request request) {
        return connect(routeOf(request));
    }

    private Route routeOf(Request request) {
        return new Route(cluster.destinationOf(request), request.user());
    }

    private Connection connect(Route route) {
        return closedAtTheEnd(cluster.node(route.node()).connect(route.user()));
    }

    /** A connection to the SASL listener on which nothing has been sent. */
    public Connection connectWithoutLogin() {
        return closedAtTheEnd(new Connection(cluster.node(1).sasl()));
    }

    private Connection closedAtTheEnd(Connection connection) {
        connections.add(connection);
        return connection;
    }

    /** Records an answer that the case obtained by itself. The request must carry its version. */
    public JsonNode record(String label, Request request, JsonNode answer) {
        JsonNode compared = answer.deepCopy();
        if (!answer.has("connection")) {
            request.view().accept(compared);
        }
        String sent = request.fields().toString().replace(prefix, "~");
        steps.add(new Transcript.Step(label, request.api(), request.version(), sent,
                masks.apply(request.api(), compared), Answers.succeeded(compared)));
        if (answer.path("connection").asText().equals("no answer")) {
            throw new IllegalStateException("no answer to '" + label + "'");
        }
        return answer;
    }

    private Request versioned(Request request) {
        return request.version() == null ? request.at(version(request.api())) : request;
    }

    private Connection shared(Route route) {
        return shared.compute(route, (same, known) -> known != null && known.isOpen() ? known : connect(route));
    }

    private String brief(Request request, JsonNode answer) {
        String text = masks.apply(request.api(), answer).toString();
        return text.length() <= 600 ? text : text.substring(0, 600) + "...";
    }
}
