// The part of Express's response that handlers use. It is a stream, sent whole when it ends.
"use strict";

const { STATUS_CODES, validateHeaderName, validateHeaderValue } = require("node:http");
const { Writable } = require("node:stream");
const { MEDIA_TYPES } = require("./request.cjs");

/** @typedef {string | number | string[]} HeaderValue */

class Response extends Writable {
  statusCode = 200;
  locals = {};
  /** @type {Map<string, HeaderValue>} */
  #headers = new Map();
  /** @type {Buffer[]} */
  #chunks = [];
  #deliver;

  /** @param {(status: number, head: Buffer, body: Buffer) => void} deliver */
  constructor(deliver) {
    super();
    this.#deliver = deliver;
  }

  get finished() {
    return this.writableEnded;
  }

  get headersSent() {
    return this.writableEnded || this.#chunks.length > 0;
  }

  /**
   * @override
   * @param {Buffer} chunk
   * @param {string} _encoding
   * @param {() => void} done
   */
  _write(chunk, _encoding, done) {
    this.#chunks.push(chunk);
    done();
  }

  /**
   * @override
   * @param {(error?: Error) => void} done
   */
  _final(done) {
    const status = Number(this.statusCode);
    if (!(status >= 200 && status <= 999)) {
      done(new RangeError(`${this.statusCode} is not a final HTTP status`));
      return;
    }
    const lines = [...this.#headers].flatMap(([name, values]) =>
      [values].flat().map((value) => `${name}:${value}`),
    );
    this.#deliver(status, Buffer.from(lines.join("\n"), "latin1"), Buffer.concat(this.#chunks));
    done();
  }

  /**
   * @param {string} name
   * @param {HeaderValue} value
   */
  setHeader(name, value) {
    validateHeaderName(name);
    validateHeaderValue(name, String(value));
    this.#headers.set(name.toLowerCase(), value);
    return this;
  }

  /** @param {string} name */
  getHeader(name) {
    return this.#headers.get(name.toLowerCase());
  }

  getHeaders() {
    return Object.fromEntries(this.#headers);
  }

  /** @param {string} name */
  hasHeader(name) {
    return this.#headers.has(name.toLowerCase());
  }

  /** @param {string} name */
  removeHeader(name) {
    this.#headers.delete(name.toLowerCase());
  }

  /**
   * @param {number} status
   * @param {...(string | Record<string, HeaderValue> | undefined)} rest A reason, then headers.
   */
  writeHead(status, ...rest) {
    return this.status(status).set(rest.find((each) => typeof each === "object") ?? {});
  }

  /** Headers leave with the body, once the response ends. */
  flushHeaders() {}

  /** @param {number} status */
  status(status) {
    this.statusCode = status;
    return this;
  }

  /**
   * @param {string | Record<string, HeaderValue>} name
   * @param {HeaderValue} value
   */
  set(name, value = "") {
    const headers = typeof name === "string" ? { [name]: value } : name;
    for (const [key, each] of Object.entries(headers)) this.setHeader(key, each);
    return this;
  }

  /** @param {Parameters<Response["set"]>} header */
  header(...header) {
    return this.set(...header);
  }

  /** @param {string} name */
  get(name) {
    return this.getHeader(name);
  }

  /**
   * @param {string} name
   * @param {HeaderValue} value
   */
  append(name, value) {
    return this.setHeader(name, [this.getHeader(name) ?? [], value].flat().map(String));
  }

  /** @param {string} type A media type, or the ending of a file name. */
  type(type) {
    const ending = type.replace(/^\./, "");
    const family = /^(png|jpeg|gif|webp)$/.test(ending)
      ? "image"
      : /^(css|csv)$/.test(ending)
        ? "text"
        : "application";
    return this.set(
      "content-type",
      type.includes("/") ? type : (MEDIA_TYPES[ending] ?? `${family}/${ending}`),
    );
  }

  /** @param {string} type */
  contentType(type) {
    return this.type(type);
  }

  /**
   * @param {string} name
   * @param {string} value
   * @param {{maxAge?: number, expires?: Date, path?: string, domain?: string, secure?: boolean, httpOnly?: boolean, sameSite?: string}} options
   */
  cookie(name, value, options = {}) {
    const parts = [
      `${name}=${encodeURIComponent(value)}`,
      `Path=${options.path ?? "/"}`,
      options.maxAge !== undefined && `Max-Age=${Math.floor(options.maxAge / 1000)}`,
      options.expires && `Expires=${options.expires.toUTCString()}`,
      options.domain && `Domain=${options.domain}`,
      options.secure && "Secure",
      options.httpOnly && "HttpOnly",
      options.sameSite && `SameSite=${options.sameSite}`,
    ];
    return this.append("set-cookie", parts.filter(Boolean).join("; "));
  }

  /** @param {string} url */
  location(url) {
    return this.set("location", url.replace(/[^!-~]+/g, encodeURIComponent));
  }

  /** @param {[string] | [number, string]} target */
  redirect(...target) {
    const [status, url] = target.length === 1 ? [302, target[0]] : target;
    return this.status(status).location(url).end();
  }

  /** @param {unknown} value */
  json(value) {
    return this.#endAs("application/json; charset=utf-8", JSON.stringify(value));
  }

  /** @param {unknown} [body] */
  send(body) {
    if (body === undefined || body === null) return this.end();
    if (typeof body === "string") return this.#endAs("text/html; charset=utf-8", body);
    if (body instanceof Uint8Array) return this.#endAs("application/octet-stream", body);
    return this.json(body);
  }

  /** @param {number} status */
  sendStatus(status) {
    return this.status(status)
      .type("text")
      .send(STATUS_CODES[status] ?? String(status));
  }

  /**
   * @param {string} defaultType
   * @param {string | Uint8Array} body
   */
  #endAs(defaultType, body) {
    if (!this.hasHeader("content-type")) this.setHeader("content-type", defaultType);
    return this.end(body);
  }
}

module.exports = { Response };
