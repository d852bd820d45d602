package differential.wire;

/** Who sends a request. The PLAIN users are declared in broker.properties. */
public record User(String name, String mechanism) {
    /** Every user's. */
    public static final String PASSWORD = "secret";

    public static final User ADMIN = new User("admin", Sasl.PLAIN);
    /** Logs in, and is never given an ACL of its own. */
    public static final User GUEST = new User("guest", Sasl.PLAIN);
    /** Whoever uses the PLAINTEXT listener. */
    public static final User ANONYMOUS = new User("ANONYMOUS", null);

    public String principal() {
        return "User:" + name;
    }
}
