// Submits a task from Node.js, and prints its result:
//
//   node examples/node/producer.mjs count_primes '[100]'
//
// It needs only XADD and XREAD, so any Redis client can replace the one in redis.mjs.
import { randomUUID } from "node:crypto";
import { connect } from "./redis.mjs";

const WAIT_MS = 60_000;
const [task, args = "[]"] = process.argv.slice(2);
if (!task) {
  console.error("usage: node producer.mjs TASK [JSON_ARRAY]");
  process.exit(2);
}
const redis = await connect(process.env.SHUNTER_URL ?? "redis://127.0.0.1:6379/0");
const prefix = `shunter:{${process.env.SHUNTER_NAMESPACE ?? "default"}}:`;

// With an id of our own, the XADD is safe to repeat. The reply gets a stream to itself.
const id = randomUUID();
const replies = `${prefix}reply:${id}`;
await redis.call("XADD", `${prefix}submit`, "*", "task", task, "args", args, "id", id, "reply_to", id);
const streams = await redis.call("XREAD", "BLOCK", WAIT_MS, "STREAMS", replies, "0");
await redis.call("DEL", replies);
redis.close();

const reply = { state: "unfinished", error: `see \`shunter why ${id}\`` };
if (streams) {
  const [[, [[, fields]]]] = streams;
  for (let i = 0; i < fields.length; i += 2) reply[fields[i]] = fields[i + 1];
}
if (reply.state === "succeeded") {
  console.log(reply.result); // JSON
} else {
  console.error(`${reply.state}: ${reply.error}`);
  process.exitCode = 1;
}
