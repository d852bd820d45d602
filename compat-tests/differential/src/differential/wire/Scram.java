package differential.wire;

import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.kafka.common.security.scram.internals.ScramFormatter;
import org.apache.kafka.common.security.scram.internals.ScramMechanism;

/** The client's side of one SCRAM exchange (RFC 5802), for a delegation token or a credential with the salt and iterations below. */
public final class Scram {
    public static final String SHA_256 = "SCRAM-SHA-256";
    public static final String SHA_512 = "SCRAM-SHA-512";
    public static final String SALT = "differential";
    public static final int ITERATIONS = 4096;
    public static final String CLIENT_NONCE = "clientnonce";

    /** Salting is slow by design. */
    private static final Map<List<String>, byte[]> SALTED = new ConcurrentHashMap<>();

    private final String mechanism;
    /** Gives the salted password for the broker's challenge. */
    private final Function<String, byte[]> salting;
    private final String bareFirst;
    private String header = "n,,";
    private byte[] salted;
    private byte[] signed;

    public Scram(User user, String password) {
        this(user, "", challenge -> salted(user.mechanism(), password));
    }

    private Scram(User user, String extensions, Function<String, byte[]> salting) {
        this.mechanism = user.mechanism();
        this.salting = salting;
        this.bareFirst = "n=" + ScramFormatter.saslName(user.name()) + ",r=" + CLIENT_NONCE + extensions;
    }

    /** A login with a delegation token, for which the broker chooses the salt and the iterations. */
    public static Scram withToken(String mechanism, String tokenId, byte[] hmac) {
        return new Scram(new User(tokenId, mechanism), ",tokenauth=true", challenge -> {
            String[] attributes = challenge.split(",");
            byte[] salt = Base64.getDecoder().decode(attributes[1].replaceFirst("^s=", ""));
            int iterations = Integer.parseInt(attributes[2].replaceFirst("^i=", ""));
            return compute(mechanism, hash -> hash.saltedPassword(base64(hmac), salt, iterations));
        });
    }

    public String mechanism() {
        return mechanism;
    }

    public static byte[] salted(String mechanism, String password) {
        return SALTED.computeIfAbsent(List.of(mechanism, password),
                unseen -> compute(mechanism, hash -> hash.saltedPassword(password, bytes(SALT), ITERATIONS)));
    }

    /** Asks to act as this user. */
    public Scram onBehalfOf(String name) {
        header = "n,a=" + name + ",";
        return this;
    }

    public String first() {
        return header + bareFirst;
    }

    public String last(String challenge) {
        return last(challenge, nonce(challenge));
    }

    public static String nonce(String challenge) {
        return challenge.split(",")[0].replaceFirst("^r=", "");
    }

    /** A final message with a proof that is right for the given nonce. */
    public String last(String challenge, String nonce) {
        salted = salting.apply(challenge);
        String unproven = "c=" + base64(bytes(header)) + ",r=" + nonce;
        signed = bytes(bareFirst + "," + challenge + "," + unproven);
        return unproven + ",p=" + base64(compute(mechanism, hash -> {
            byte[] key = hash.clientKey(salted);
            return ScramFormatter.xor(key, hash.hmac(hash.storedKey(key), signed));
        }));
    }

    /** What a broker that knows the credential answers to the final message. */
    public String verifier() {
        return "v=" + base64(compute(mechanism, hash -> hash.hmac(hash.serverKey(salted), signed)));
    }

    private interface Computation {
        byte[] with(ScramFormatter hash) throws GeneralSecurityException;
    }

    private static byte[] compute(String mechanism, Computation computation) {
        try {
            return computation.with(new ScramFormatter(ScramMechanism.forMechanismName(mechanism)));
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException("cannot compute " + mechanism, e);
        }
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    private static String base64(byte[] bytes) {
        return Base64.getEncoder().encodeToString(bytes);
    }
}
