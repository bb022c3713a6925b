// Express's own request and response for a call, over a socket that keeps what is written to it.
"use strict";

const { IncomingMessage, ServerResponse } = require("node:http");
const { Socket } = require("node:net");
const path = require("node:path");
const { isUpload } = require("./body.cjs");
const { LATE_HINT } = require("./exchange.cjs");
const { describe } = require("./loader.cjs");

/** @type {typeof import("./bundle.cjs")} */
const { express } = require(path.join(__dirname, "packages/express.cjs"));

/** @typedef {import("./channel.cjs").Call} Call */
/** @typedef {import("./exchange.cjs").Exchange} Exchange */

/** The front's limit, past which it would end this worker. */
const MAX_RESPONSE = 1 << 30;
/** These answer some time after they return, and may be given a callback. */
const LATE_METHODS = ["sendFile", "sendfile", "render"];

const app = express();
// In any other mode, Express's error pages show the stack.
app.set("env", "production").disable("x-powered-by");
// The handler runs once routing has come to rest here, and `request.next` goes on from here.
app.all("*", () => {});
app.use(
  /** @type {import("express").ErrorRequestHandler} */
  // Only a path with a malformed escape fails before the route, and that is for the handler to judge.
  (error, request, _response, next) => request.route && next(error),
);

class CollectingSocket extends Socket {
  /** @type {Buffer[]} */
  #chunks = [];
  #size = 0;

  /** @param {string} peer */
  constructor(peer) {
    super();
    Object.defineProperty(this, "remoteAddress", { value: peer });
    Reflect.set(this, "_writev", undefined);
  }

  /**
   * @override
   * @param {string | Buffer} chunk
   * @param {BufferEncoding} encoding
   * @param {(error?: Error) => void} done
   */
  _write(chunk, encoding, done) {
    // A copy, since the writer may fill its buffer again.
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, encoding) : Buffer.from(chunk);
    this.#chunks.push(bytes);
    this.#size += bytes.length;
    if (this.#size <= MAX_RESPONSE) done();
    else done(new RangeError(`the response is over the limit of ${MAX_RESPONSE} bytes`));
  }

  /**
   * Takes the final response that was written: its status, header lines and body.
   * @returns {[number, Buffer, Buffer] | undefined}
   */
  takeReply() {
    const written = Buffer.concat(this.#chunks.splice(0));
    for (let start = 0, end; (end = written.indexOf("\r\n\r\n", start)) >= 0; start = end + 4) {
      const [statusLine, ...lines] = written.toString("latin1", start, end).split("\r\n");
      const status = Number(statusLine.split(" ")[1]);
      const head = lines.map((line) => line.replace(": ", ":")).join("\n");
      if (status >= 200) return [status, Buffer.from(head, "latin1"), written.subarray(end + 4)];
    }
    return undefined;
  }
}

class ExpressCall {
  /** The streams and late methods that are still to write the response. */
  #writers = 0;

  /**
   * @param {Call} call
   * @param {Buffer | undefined} inflated
   * @param {Exchange} exchange
   */
  constructor(call, inflated, exchange) {
    const { request, socket } = receive(call, inflated);
    const response = respond(request, socket, exchange);
    app(request, response);
    this.request = /** @type {import("express").Request} */ (request);
    this.response = /** @type {import("express").Response} */ (response);
    this.#countWriters(exchange);
  }

  /** Whether the response has ended, or something has begun that will end it. */
  get isTaken() {
    return this.response.writableEnded || this.response.destroyed || this.#writers > 0;
  }

  /**
   * Whether the handler has passed the call on: to an Express app of its own, or to a writer that
   * heeds backpressure, as `pipeline` and `Writable.toWeb` do without a `pipe`.
   */
  get isDelegated() {
    return this.request.app !== app || this.response.listenerCount("drain") > 0;
  }

  /** Ends a response for a handler that has returned, and reports what it writes later. */
  endForHandler() {
    const { response } = this;
    // Middleware may have wrapped `end`, which then returns anything.
    response.end();
    let isReported = false;
    for (const name of ["write", "end"]) {
      const real = Reflect.get(response, name);
      Reflect.set(response, name, (/** @type {unknown[]} */ ...parameters) => {
        if (!isReported && parameters[0]) console.error(`A late write is lost\n${LATE_HINT}`);
        isReported = true;
        return real.apply(response, parameters);
      });
    }
  }

  /** @param {Exchange} exchange */
  #countWriters(exchange) {
    const { request, response } = this;
    const { next } = request;
    // Express's last handler answers on a later turn, as when `format` finds no match.
    request.next = (/** @type {unknown} */ error) => {
      this.#writers++;
      if (error instanceof Error) error.stack = describe(error);
      next?.(error);
    };
    response.on("unpipe", () => this.#writers--);
    response.on("pipe", (source) => {
      this.#writers++;
      // An error that nobody else hears would end the worker, and with it the other calls.
      source.on("error", (error) => source.listenerCount("error") === 1 && exchange.fail(error));
    });
    for (const name of LATE_METHODS) {
      /** @param {any[]} parameters */
      const counted = (...parameters) => {
        const callback = parameters.at(-1);
        if (typeof callback === "function") {
          parameters[parameters.length - 1] = (/** @type {unknown[]} */ ...outcome) => {
            this.#writers--;
            return callback(...outcome);
          };
        }
        Object.getPrototypeOf(response)[name].apply(response, parameters);
        this.#writers++;
      };
      Reflect.set(response, name, counted);
    }
  }
}

/**
 * The request as Node's server and then body-parser would leave it, but with its stream unread.
 * @param {Call} call
 * @param {Buffer | undefined} inflated
 */
function receive(call, inflated) {
  const [firstLine, ...lines] = call.batch.toString("latin1", call.head, call.body).split("\n");
  const [method, url, peer, baseUrl] = firstLine.split(" ");
  const socket = new CollectingSocket(peer);
  const request = new IncomingMessage(socket);
  const raw = lines.flatMap((line) => {
    const colon = line.indexOf(":");
    return [line.slice(0, colon), line.slice(colon + 1)];
  });
  // Node's parser calls this too. It has the rules for repeated headers.
  Reflect.get(request, "_addHeaderLines").call(request, raw, raw.length);

  // A copy, since the memory behind a batch holds the bodies of other callers.
  const content = Buffer.alloc(call.end - call.body);
  call.batch.copy(content, 0, call.body, call.end);
  const { "content-length": length, "transfer-encoding": framing } = request.headers;
  const isRead = Boolean(length ?? framing ?? content.length) && !isUpload(call);
  Object.assign(request, {
    method,
    url,
    baseUrl,
    originalUrl: baseUrl + url,
    httpVersion: "1.1",
    httpVersionMajor: 1,
    httpVersionMinor: 1,
    complete: true,
    body: isRead ? (inflated ?? content) : {},
    _body: isRead,
  });
  if (content.length > 0) request.push(content);
  request.push(null);
  return { request, socket };
}

/**
 * A response that becomes the exchange's reply when it ends.
 * @param {IncomingMessage} request
 * @param {CollectingSocket} socket
 * @param {Exchange} exchange
 */
function respond(request, socket, exchange) {
  const response = new ServerResponse(request);
  // The front dates and frames the reply, and decides about its connection.
  response.sendDate = false;
  response.removeHeader("connection");
  Object.defineProperty(response, "chunkedEncoding", { get: () => false, set() {} });
  response.assignSocket(socket);
  socket.on("drain", () => response.emit("drain"));
  socket.on("error", (error) => exchange.fail(error));
  socket.on("close", (hadError) => {
    if (!hadError && !response.writableEnded) {
      exchange.fail(new Error("the response was destroyed before it ended"));
    }
    exchange.abort();
  });
  response.on("error", (error) => exchange.fail(error));
  response.on("finish", () => {
    const reply = socket.errored ? undefined : socket.takeReply();
    if (reply) exchange.reply(...reply);
    else
      exchange.fail(new RangeError(`a response with status ${response.statusCode} cannot be sent`));
    socket.destroy();
  });
  return response;
}

module.exports = { ExpressCall, MAX_RESPONSE };
