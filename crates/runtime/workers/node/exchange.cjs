// One call and its one reply. Express takes part only if the handler or its result needs it.
"use strict";

const { NOTHING } = require("./channel.cjs");
const { describe } = require("./loader.cjs");

/** @typedef {import("./channel.cjs").Call} Call */
/** @typedef {import("./channel.cjs").Channel} Channel */

const JSON_HEAD = Buffer.from("content-type:application/json; charset=utf-8");
const LATE_HINT =
  "hint: a call is answered when its handler returns; to answer from a callback, return a promise that waits for it";
const UNREAD = Symbol("made when first read");

/** `event.extensions`. Own getters would spread too, but take ten times as long to make. */
class Extensions {
  /** @type {unknown} */
  request = UNREAD;
  /** @type {unknown} */
  response = UNREAD;
  #exchange;

  /** @param {Exchange} exchange */
  constructor(exchange) {
    this.#exchange = exchange;
  }

  /** Both members are circular, and an event is often logged or returned whole. */
  toJSON() {
    return {};
  }

  /** @type {ProxyHandler<Extensions>} */
  static LAZY = {
    get: (target, key) => Reflect.get(target.#filled(key), key),
    getOwnPropertyDescriptor: (target, key) =>
      Reflect.getOwnPropertyDescriptor(target.#filled(key), key),
  };

  /** @param {string | symbol} key */
  #filled(key) {
    if ((key === "request" || key === "response") && this[key] === UNREAD) {
      this[key] = this.#exchange.express()[key];
    }
    return this;
  }
}

class Exchange {
  #channel;
  #call;
  #inflated;
  #answered = false;
  /** @type {import("./express.cjs").ExpressCall | undefined} */
  #express;

  /**
   * @param {Channel} channel
   * @param {Call} call
   * @param {Buffer} [inflated]
   */
  constructor(channel, call, inflated) {
    this.#channel = channel;
    this.#call = call;
    this.#inflated = inflated;
  }

  extensions() {
    return new Proxy(new Extensions(this), Extensions.LAZY);
  }

  express() {
    if (!this.#express) {
      const { ExpressCall } = require("./express.cjs");
      this.#express = new ExpressCall(this.#call, this.#inflated, this);
      // A handler may first look after it has been answered for, and must then find it so.
      if (this.#answered) this.#express.endForHandler();
    }
    return this.#express;
  }

  /** @param {unknown} result What the handler returned. */
  finish(result) {
    if (this.#express || !isPlain(result)) {
      const { send } = require("./results.cjs");
      send(result, this.express()).catch((error) => this.fail(error));
    } else {
      const body = typeof result === "string" ? result : (JSON.stringify(result) ?? "");
      this.reply(200, typeof result === "object" ? JSON_HEAD : NOTHING, body);
    }
  }

  /** @param {unknown} error */
  fail(error) {
    const explanation = describe(error);
    console.error(explanation);
    if (!this.#express?.response.writableEnded) this.abort(explanation);
  }

  /** Answers 500, unless there has been an answer. */
  abort(explanation = "the response was closed before it was sent") {
    if (!this.#answered) this.#channel.raised(this.#call.id, explanation);
    this.#answered = true;
  }

  /**
   * @param {number} status
   * @param {Buffer} head
   * @param {string | Buffer} body
   */
  reply(status, head, body) {
    if (!this.#answered) this.#channel.reply(this.#call.id, status, head, body);
    this.#answered = true;
  }
}

/**
 * Whether a result is text, nothing, or data that JSON is right for.
 * @param {any} result
 * @returns {boolean}
 */
function isPlain(result) {
  if (typeof result !== "object") return typeof result !== "bigint";
  if (result === null || Array.isArray(result)) return true;
  // Errors, bytes and streams can have a `toJSON`, and the platform's other classes have a tag.
  return !(
    result instanceof Error ||
    result[Symbol.toStringTag] !== undefined ||
    result[Symbol.asyncIterator] !== undefined ||
    typeof result.pipe === "function"
  );
}

module.exports = { Exchange, LATE_HINT };
