// Just enough of a Redis client for producer.mjs to run with nothing installed.
import { createConnection } from "node:net";

export async function connect(address) {
  const url = new URL(address);
  if (url.protocol !== "redis:") throw new Error("this example takes only a redis:// URL");
  const socket = createConnection(Number(url.port || 6379), url.hostname);
  const chunks = socket[Symbol.asyncIterator]();
  let unread = Buffer.alloc(0);

  async function receive() {
    const { value, done } = await chunks.next();
    if (done) throw new Error("Redis closed the connection");
    unread = Buffer.concat([unread, value]);
  }

  async function take(length) {
    while (unread.length < length + 2) await receive();
    const text = unread.toString("utf8", 0, length);
    unread = unread.subarray(length + 2);
    return text;
  }

  async function read() {
    while (!unread.includes("\r\n")) await receive();
    const line = await take(unread.indexOf("\r\n"));
    const [kind, rest] = [line[0], line.slice(1)];
    if (kind === "-") throw new Error(rest);
    if (kind === "+" || kind === ":") return rest;
    if (rest === "-1") return null;
    if (kind === "$") return take(Number(rest));
    const items = [];
    while (items.length < Number(rest)) items.push(await read());
    return items;
  }

  function call(...words) {
    const parts = words.map((word) => `$${Buffer.byteLength(`${word}`)}\r\n${word}\r\n`);
    socket.write(`*${words.length}\r\n${parts.join("")}`);
    return read();
  }

  if (url.password) {
    await call("AUTH", ...[url.username || "default", url.password].map(decodeURIComponent));
  }
  if (Number(url.pathname.slice(1))) await call("SELECT", url.pathname.slice(1));
  return { call, close: () => socket.destroy() };
}
