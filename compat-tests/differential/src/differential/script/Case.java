package differential.script;

import java.util.function.Consumer;
import org.apache.kafka.common.protocol.ApiKeys;

/** A script that runs once per broker for each advertised version of one API. */
public record Case(String name, ApiKeys api, int oldest, int newest, Kind kind, Consumer<Session> script) {
    public enum Kind {
        /** Touches only topics, groups and ids of its own, so it runs beside other cases. */
        ISOLATED,
        /** Changes the whole broker for a moment, so it runs alone. */
        EXCLUSIVE,
        /** Stops a node and starts it again. It runs alone, after all other cases, and only at the newest version. */
        RESTARTING,
        /** A random sequence. It runs once, and picks a version for each request itself. */
        RANDOM
    }

    public static Case of(String name, ApiKeys api, Consumer<Session> script) {
        return new Case(name, api, api.oldestVersion(), Short.MAX_VALUE, Kind.ISOLATED, script);
    }

    public Case since(int version) {
        return new Case(name, api, version, newest, kind, script);
    }

    public Case until(int version) {
        return new Case(name, api, oldest, version, kind, script);
    }

    public Case as(Kind other) {
        return new Case(name, api, oldest, newest, other, script);
    }
}
