// Kubeless's handler contract: a call becomes an event, and a return value a reply.
"use strict";

const { Channel, EVENT_HEADERS, JSON_BODY, MULTIPART_BODY, NOTHING } = require("./channel.cjs");
const { describe, load } = require("./loader.cjs");

/** @typedef {import("./channel.cjs").Call} Call */

const JSON_HEAD = Buffer.from("content-type:application/json; charset=utf-8");
const TEXT_HEAD = Buffer.from("content-type:text/plain");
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

/** `event.extensions`. Most handlers never look, so both sides are built on demand. */
class Extensions {
  #call;
  #answered = false;
  /** @type {import("./request.cjs").Request | undefined} */
  #request;
  /** @type {import("./response.cjs").Response | undefined} */
  #response;

  /** @param {Call} call */
  constructor(call) {
    this.#call = call;
  }

  get request() {
    if (!this.#request) {
      const { Request } = require("./request.cjs");
      const { batch, head, body, end } = this.#call;
      this.#request = new Request(batch.toString("latin1", head, body), batch.subarray(body, end));
    }
    return this.#request;
  }

  get response() {
    if (!this.#response) {
      const { Response } = require("./response.cjs");
      this.#response = new Response((...reply) => this.#reply(...reply));
      this.#response.on("error", (error) => Extensions.fail(this, error));
    }
    return this.#response;
  }

  /**
   * @param {Extensions} call
   * @param {unknown} result
   */
  static finish(call, result) {
    const response = call.#response;
    if (response?.writableEnded) return;
    const body = typeof result === "string" ? result : (JSON.stringify(result) ?? "");
    if (!response) call.#reply(200, typeof result === "object" ? JSON_HEAD : NOTHING, body);
    else if (typeof result === "object") response.json(result);
    else response.end(body);
  }

  /**
   * @param {Extensions} call
   * @param {unknown} error
   */
  static fail(call, error) {
    console.error(describe(error));
    if (!call.#answered) channel.raised(call.#call.id);
    call.#answered = true;
  }

  /**
   * @param {number} status
   * @param {Buffer} head
   * @param {string | Buffer} body
   */
  #reply(status, head, body) {
    if (!this.#answered) channel.reply(this.#call.id, status, head, body);
    this.#answered = true;
  }
}

/**
 * @param {Call} call
 * @returns {unknown}
 */
function readData({ flags, batch, body, end }) {
  if (body === end || flags & MULTIPART_BODY) return {};
  const text = batch.toString("utf8", body, end);
  if (!(flags & JSON_BODY)) return text;
  return JSON.parse(text.startsWith("\ufeff") ? text.slice(1) : text);
}

/**
 * @param {(event: object, context: object) => any} handler
 * @param {Call} call
 */
function answer(handler, call) {
  let data;
  try {
    data = readData(call);
  } catch (error) {
    channel.reply(call.id, 400, TEXT_HEAD, `The body is declared as JSON, but is not: ${error}\n`);
    return;
  }
  const extensions = new Extensions(call);
  const request = call.flags & EVENT_HEADERS ? extensions.request : undefined;
  const event = {
    "event-type": request?.get("event-type"),
    "event-id": request?.get("event-id"),
    "event-time": request?.get("event-time"),
    "event-namespace": request?.get("event-namespace"),
    data,
    extensions,
  };
  try {
    const result = handler(event, context);
    if (typeof result?.then === "function") void finishLater(extensions, result);
    else Extensions.finish(extensions, result);
  } catch (error) {
    Extensions.fail(extensions, error);
  }
}

/**
 * @param {Extensions} extensions
 * @param {PromiseLike<unknown>} result
 */
async function finishLater(extensions, result) {
  try {
    Extensions.finish(extensions, await result);
  } catch (error) {
    Extensions.fail(extensions, error);
  }
}

// Kubeless's versions of Node only warned of these, and other calls share this process.
process.on("unhandledRejection", (error) =>
  console.error(`Unhandled rejection: ${describe(error)}`),
);
process.on("uncaughtException", (error) => {
  console.error(describe(error));
  process.exit(1);
});

load(MOD_NAME, FUNC_HANDLER).then(
  (handler) => channel.listen((call) => answer(handler, call)),
  (error) => channel.loadFailed(describe(error)),
);
