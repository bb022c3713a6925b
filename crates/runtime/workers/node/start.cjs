// Kubeless's handler contract: a call becomes an event, and a return value a reply.
"use strict";

const { BodyError, inflateBody, readData } = require("./body.cjs");
const { Channel, EVENT_HEADERS, header } = require("./channel.cjs");
const { Exchange, LATE_HINT } = require("./exchange.cjs");
const { describe, load } = require("./loader.cjs");

/** @typedef {import("./channel.cjs").Call} Call */
/** @typedef {(event: object, context: object) => any} Handler */

// How long a worker that must exit waits for one unanswered call, and for several.
const [LAST_CALL_MS, OTHER_CALLS_MS] = [1000, 30_000];
const TEXT_HEAD = Buffer.from("content-type:text/plain; charset=utf-8");
const {
  MOD_NAME = "",
  FUNC_HANDLER = "",
  FUNC_TIMEOUT,
  FUNC_RUNTIME,
  FUNC_MEMORY_LIMIT,
} = process.env;
const context = {
  "function-name": FUNC_HANDLER,
  timeout: Number(FUNC_TIMEOUT),
  runtime: FUNC_RUNTIME,
  "memory-limit": FUNC_MEMORY_LIMIT,
};
const channel = new Channel();

/**
 * @param {Handler} handler
 * @param {Call} call
 */
function answer(handler, call) {
  let inflated, data;
  try {
    inflated = inflateBody(call);
    data = readData(call, inflated);
  } catch (error) {
    if (!(error instanceof BodyError)) return new Exchange(channel, call).fail(error);
    return channel.reply(call.id, error.status, TEXT_HEAD, `${error.message}\n`);
  }
  const exchange = new Exchange(channel, call, inflated);
  const described = call.flags & EVENT_HEADERS;
  const event = {
    "event-type": described ? header(call, "event-type") : undefined,
    "event-id": described ? header(call, "event-id") : undefined,
    "event-time": described ? header(call, "event-time") : undefined,
    "event-namespace": described ? header(call, "event-namespace") : undefined,
    data,
    extensions: exchange.extensions(),
  };
  try {
    const result = handler(event, context);
    if (typeof result?.then === "function") void finishLater(exchange, result);
    else exchange.finish(result);
  } catch (error) {
    exchange.fail(error);
  }
}

/**
 * @param {Exchange} exchange
 * @param {PromiseLike<unknown>} result
 */
async function finishLater(exchange, result) {
  try {
    exchange.finish(await result);
  } catch (error) {
    exchange.fail(error);
  }
}

/** @param {Handler} handler */
function serve(handler) {
  // Loading Express within a call would hold up the calls behind it, and so start a spare worker.
  if (String(handler).includes("extensions")) require("./express.cjs");
  channel.listen((call) => answer(handler, call));
}

/**
 * An uncaught exception does not say whose it is. That call will never answer, so the last one left
 * is taken to be it.
 */
function exitAfterOtherCalls() {
  channel.takeNoMore();
  const began = performance.now();
  setInterval(() => {
    const allowed = [0, LAST_CALL_MS][channel.unanswered] ?? OTHER_CALLS_MS;
    if (performance.now() - began >= allowed) process.exit(1);
  }, 20);
}

// Node would queue what a pipe does not take at once, without bound, and lose it at a stop. The
// streams share one pipe and opening either unblocks it, so both are opened first.
for (const stream of [process.stdout, process.stderr]) {
  Reflect.get(stream, "_handle")?.setBlocking(true);
}

// Kubeless's versions of Node only warned of these, and other calls share this process.
process.on("unhandledRejection", (error) =>
  console.error(`Unhandled rejection: ${describe(error)}`),
);
process.on("uncaughtException", (error) => {
  console.error(describe(error));
  // A second answer to one call is no reason to fail the others.
  if (Object(error).code === "ERR_HTTP_HEADERS_SENT") console.error(LATE_HINT);
  else exitAfterOtherCalls();
});

load(MOD_NAME, FUNC_HANDLER).then(serve, (error) => channel.loadFailed(describe(error)));
