// Holds a test broker from the installed npm package, as a test would. See hold_broker.py.

const { text } = require("node:stream/consumers");
const { startBroker } = require("ottla");

async function main() {
  const broker = await startBroker(JSON.parse(process.argv[2]));
  console.log(broker.bootstrapServers);
  if ((await text(process.stdin)) === "stop") {
    await broker.stop();
    await broker.stop(); // A second call must do no harm.
    console.log(broker.log());
  }
}

main();
