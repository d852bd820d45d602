package differential.wire;

import java.net.InetSocketAddress;

/** A broker's two listeners. */
public record Broker(InetSocketAddress plaintext, InetSocketAddress sasl) {
    /** Opens a connection on which the user has logged in. */
    public Connection connect(User user) {
        if (user.equals(User.ANONYMOUS)) {
            return new Connection(plaintext);
        }
        Connection connection = new Connection(sasl);
        try {
            Sasl.logIn(connection, user);
            return connection;
        } catch (RuntimeException e) {
            connection.close();
            throw e;
        }
    }
}
