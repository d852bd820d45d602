#!/usr/bin/env node
// The command `ottla`. It runs the program, passes signals on to it, and ends as the program ended.

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { constants } = require("node:os");
const { programPath } = require("./program.js");

async function main() {
  // Listen before the program starts, so that no signal can end this process and leave that one.
  for (const signal of /** @type {const} */ (["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"])) {
    process.on(signal, () => child.kill(signal));
  }
  const child = spawn(programPath(), process.argv.slice(2), { stdio: "inherit" });
  const [status, signal] = /** @type {[number, NodeJS.Signals | null]} */ (
    await once(child, "exit")
  );
  if (signal === null) {
    process.exitCode = status;
    return;
  }
  // Node.js survives a few signals, such as SIGPIPE. For those, report what a shell would.
  process.exitCode = 128 + constants.signals[signal];
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
}

main().catch((error) => {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
});
