/** A running broker. It does not keep Node.js from exiting, and it ends when Node.js does. */
export interface Broker {
  /** The HOST:PORT of the first listener, for a client's `bootstrap.servers` or `brokers`. */
  readonly bootstrapServers: string;

  /** Returns what the broker has logged so far, also after it has stopped. */
  log(): string;

  /**
   * Stops the broker and removes its temporary directory. A second call does nothing more.
   * Rejects if the broker had failed, or does not stop cleanly.
   */
  stop(): Promise<void>;
}

/**
 * Starts a broker on free loopback ports with temporary data, and resolves once it is ready.
 * If it does not start, this rejects with the broker's own message.
 *
 * @param settings Broker settings, by their names in Kafka's server.properties.
 */
export function startBroker(
  settings?: Readonly<Record<string, string | number | boolean>>,
): Promise<Broker>;
