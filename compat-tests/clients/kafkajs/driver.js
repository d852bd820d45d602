// Drives kafkajs.

const { readFileSync } = require("node:fs");
const { createInterface } = require("node:readline");
const { text } = require("node:stream/consumers");
const { CompressionTypes, Kafka } = require("kafkajs");

/** @import { Consumer, ConsumerRunConfig, KafkaMessage, SASLOptions } from "kafkajs" */

const [bootstrap, verb, ...args] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [bootstrap], ...security() });

/** @type {Record<string, CompressionTypes>} */
const codecs = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

/** @type {Record<string, (...args: string[]) => Promise<void>>} */
const verbs = {
  async create(topic, partitions) {
    const admin = kafka.admin();
    await admin.connect();
    if (!(await admin.createTopics({ topics: [{ topic, numPartitions: Number(partitions) }] }))) {
      throw new Error(`${topic} was not created`);
    }
    await admin.disconnect();
  },

  async produce(topic, codec) {
    const messages = (await text(process.stdin))
      .trim()
      .split("\n")
      .map((line) => {
        const [partition, timestamp, key, value] = line.split(" ");
        return { partition: Number(partition), timestamp, key, value, headers: { codec } };
      });
    const producer = kafka.producer();
    await producer.connect();
    await producer.send({ topic, messages, compression: codecs[codec] });
    await producer.disconnect();
  },

  async send() {
    const producer = kafka.producer({ idempotent: true });
    await producer.connect();
    for await (const line of createInterface({ input: process.stdin })) {
      const [topic, value] = line.split(" ");
      await producer.send({ topic, messages: [{ partition: 0, value }] });
      console.log(`acknowledged ${value}`);
    }
    await producer.disconnect();
  },

  // The mode makes no difference, because kafkajs reads only committed records by default.
  async consume(topic, groupId) {
    const consumer = newConsumer(groupId);
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
      console.log(["assignment", ...(payload.memberAssignment[topic] ?? [])].join(" "));
    });
    await run(consumer, topic, {
      async eachMessage({ partition, message }) {
        await consumer.commitOffsets([{ topic, partition, offset: after(message) }]);
        report(partition, message);
      },
    });
    await text(process.stdin);
    await consumer.disconnect();
  },

  async seek(topic, wanted, timestamp) {
    const admin = kafka.admin();
    await admin.connect();
    const offsets = await admin.fetchTopicOffsetsByTimestamp(topic, Number(timestamp));
    await admin.disconnect();
    // kafkajs cannot read outside a group.
    const consumer = newConsumer(`${topic}-seek`);
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.GROUP_JOIN, () => {
        for (const { partition, offset } of offsets) consumer.seek({ topic, partition, offset });
      });
      run(consumer, topic, {
        async eachMessage({ partition, message }) {
          if (partition !== Number(wanted)) return;
          report(partition, message);
          consumer.pause([{ topic }]);
          resolve(undefined);
        },
      }).catch(reject);
    });
    await consumer.disconnect();
  },

  async list(topic, groupId) {
    const admin = kafka.admin();
    await admin.connect();
    const { topics } = await admin.fetchTopicMetadata({ topics: await admin.listTopics() });
    for (const { name, partitions } of topics) console.log(`topic ${name} ${partitions.length}`);
    for (const group of (await admin.listGroups()).groups) console.log(`group ${group.groupId}`);
    const [{ partitions }] = await admin.fetchOffsets({ groupId, topics: [topic] });
    for (const { partition, offset } of partitions) console.log(`committed ${partition} ${offset}`);
    await admin.disconnect();
  },

  async copy(source, target, groupId, ...outcomes) {
    const producer = kafka.producer({ transactionalId: groupId, idempotent: true });
    await producer.connect();
    /** @param {KafkaMessage} message @param {string} outcome */
    const transact = async (message, outcome) => {
      const transaction = await producer.transaction();
      const messages = [{ key: message.key, value: outcome, headers: message.headers }];
      await transaction.send({ topic: target, messages });
      const topics = [{ topic: source, partitions: [{ partition: 0, offset: after(message) }] }];
      await transaction.sendOffsets({ consumerGroupId: groupId, topics });
      await (outcome === "commit" ? transaction.commit() : transaction.abort());
    };
    const consumer = newConsumer(groupId);
    await new Promise((resolve, reject) => {
      run(consumer, source, {
        autoCommit: false,
        async eachMessage({ message }) {
          for (let outcome = outcomes.shift(); outcome; outcome = outcomes.shift()) {
            await transact(message, outcome).catch(reject);
            if (outcome === "commit") break;
          }
          if (outcomes.length === 0) {
            consumer.pause([{ topic: source }]);
            resolve(undefined);
          }
        },
      }).catch(reject);
    });
    await consumer.disconnect();
    await producer.disconnect();
  },
};

function security() {
  const { DRIVER_CA_FILE, DRIVER_MECHANISM, DRIVER_USER, DRIVER_PASSWORD } = process.env;
  if (!DRIVER_CA_FILE || !DRIVER_MECHANISM) return {};
  const mechanism = DRIVER_MECHANISM.toLowerCase();
  const sasl = { mechanism, username: DRIVER_USER, password: DRIVER_PASSWORD };
  return { ssl: { ca: readFileSync(DRIVER_CA_FILE) }, sasl: /** @type {SASLOptions} */ (sasl) };
}

/** @param {string} groupId */
function newConsumer(groupId) {
  // Shorten the fetch wait from its default of five seconds, because kafkajs can neither rejoin nor
  // leave its group during a fetch.
  return kafka.consumer({ groupId, maxWaitTimeInMs: 500 });
}

/** @param {Consumer} consumer @param {string} topic @param {ConsumerRunConfig} config */
async function run(consumer, topic, config) {
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (!payload.restart) fail(payload.error);
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run(config);
}

/** @param {KafkaMessage} message */
function after(message) {
  return String(Number(message.offset) + 1);
}

/** @param {number} partition @param {KafkaMessage} message */
function report(partition, { offset, timestamp, key, value, headers }) {
  const pairs = Object.entries(headers ?? {}).map(([name, content]) => `${name}=${content}`);
  console.log(`record ${partition} ${offset} ${timestamp} ${key} ${value} ${pairs.join(",")}`);
}

/** @param {unknown} error */
function fail(error) {
  console.error(error);
  process.exit(1);
}

verbs[verb](...args).catch(fail);
