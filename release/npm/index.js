// Runs `ottla serve` as a child process, for a test. index.d.ts documents the API. The wheel's
// _broker.py does the same for Python.

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { closeSync, mkdtempSync, openSync, readFileSync, rmSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { createInterface } = require("node:readline");
// Test frameworks replace the global timers with fake ones.
const { clearTimeout, setTimeout } = require("node:timers");
const { programPath } = require("./program.js");

const TEST_SETTINGS = {
  listeners: "PLAINTEXT://127.0.0.1:0",
  "http.listen": "127.0.0.1:0",
  "log.durability": "buffered",
  "log.disk.ballast.bytes": "0",
  "log.disk.reserve.bytes": "0",
  "log.journal.bytes": "1048576",
  "offsets.topic.num.partitions": "1",
  "transaction.state.log.num.partitions": "1",
};
const TIMEOUT_SECONDS = 60;
const LOG_LINES_IN_ERROR = 20;
// The first listener in the banner. This also matches the banner of `logging.format=json`.
const LISTENER = /Kafka: +([^\s,\\]+)/;

/**
 * The brokers whose directories still exist.
 *
 * @type {Set<BrokerProcess>}
 */
const unreleased = new Set();
process.on("exit", () => {
  for (const broker of unreleased) broker.release();
});

/** A broker's process and its temporary directory. */
class BrokerProcess {
  #folder;
  #child;
  #exited;
  /** @type {string | undefined} */
  #finalLog;

  /** @param {Readonly<Record<string, string | number | boolean>>} settings */
  constructor(settings) {
    const program = programPath();
    this.#folder = mkdtempSync(join(tmpdir(), "ottla-"));
    const all = { ...TEST_SETTINGS, "log.dirs": join(this.#folder, "data"), ...settings };
    const flags = Object.entries(all).map(([name, value]) => `--set=${name}=${value}`);
    // The log goes to a file, because a full pipe would block the broker while the test's event
    // loop is busy. The input is a pipe that closes when this process ends, however it ends. The
    // environment is empty, because the broker would take settings from variables such as
    // KAFKA_LISTENERS.
    const log = openSync(join(this.#folder, "log"), "w");
    this.#child = spawn(program, ["serve", "--stop-with-stdin", ...flags], {
      stdio: ["pipe", "pipe", log],
      env: {},
    });
    closeSync(log);
    this.#exited = once(this.#child, "exit");
    unreleased.add(this);
  }

  /** Resolves to the first listener's address once the broker is ready. */
  async ready() {
    try {
      const address = await this.#killIfSlow(Promise.race([this.#readBanner(), this.#exited]));
      if (typeof address !== "string") {
        const timedOut = this.#child.killed;
        throw this.#error(timedOut ? `was not ready after ${TIMEOUT_SECONDS} s` : "did not start");
      }
      this.#child.unref();
      return address;
    } catch (error) {
      this.release();
      throw error;
    }
  }

  async stop() {
    this.#child.ref();
    this.#child.kill("SIGTERM");
    await this.#killIfSlow(this.#exited);
    this.release();
    if (this.#child.exitCode !== 0) throw this.#error("did not stop cleanly");
  }

  log() {
    return this.#finalLog ?? readFileSync(join(this.#folder, "log"), "utf8");
  }

  /** Kills the broker if it still runs, and removes its directory. */
  release() {
    unreleased.delete(this);
    this.#child.kill("SIGKILL");
    this.#finalLog = this.log();
    // A broker that has just been killed may still finish creating a file.
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  }

  /**
   * Resolves to the address in the banner, and never if the broker prints none.
   *
   * @returns {Promise<string>}
   */
  #readBanner() {
    const output = /** @type {import("node:stream").Readable} */ (this.#child.stdout);
    return new Promise((resolve) => {
      createInterface({ input: output }).on("line", (line) => {
        const address = LISTENER.exec(line)?.[1];
        if (address === undefined) return;
        // An open pipe would keep Node.js from exiting.
        output.destroy();
        resolve(address);
      });
    });
  }

  /**
   * @template T
   * @param {Promise<T>} step A promise that settles at the latest when the broker exits.
   */
  #killIfSlow(step) {
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), TIMEOUT_SECONDS * 1000);
    return step.finally(() => clearTimeout(timer));
  }

  /** @param {string} problem */
  #error(problem) {
    const ending = this.#child.signalCode ?? `exit status ${this.#child.exitCode}`;
    const lastLines = this.log().trimEnd().split("\n").slice(-LOG_LINES_IN_ERROR);
    return new Error([`ottla ${problem} (${ending}):`, ...lastLines].join("\n"));
  }
}

/** @type {typeof import("./index.d.ts").startBroker} */
async function startBroker(settings = {}) {
  const broker = new BrokerProcess(settings);
  const bootstrapServers = await broker.ready();
  /** @type {Promise<void> | undefined} */
  let stopped;
  return { bootstrapServers, log: () => broker.log(), stop: () => (stopped ??= broker.stop()) };
}

module.exports = { startBroker };
