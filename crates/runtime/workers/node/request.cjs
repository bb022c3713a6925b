// The part of Express's request that handlers use. It is a stream, for parsers such as multer.
"use strict";

const querystring = require("node:querystring");
const { Readable } = require("node:stream");

/** @type {Record<string, string>} */
const MEDIA_TYPES = {
  html: "text/html",
  json: "application/json",
  multipart: "multipart/*",
  text: "text/plain",
  txt: "text/plain",
  urlencoded: "application/x-www-form-urlencoded",
  xml: "application/xml",
};

class Request extends Readable {
  #content;

  /**
   * @param {string} head
   * @param {Buffer} content
   */
  constructor(head, content) {
    super();
    const [firstLine = "", ...lines] = head.split("\n");
    const [method = "", url = "", ip = "", base = ""] = firstLine.split(" ");
    const queryStart = url.includes("?") ? url.indexOf("?") : url.length;
    this.#content = content;
    this.method = method;
    this.url = url;
    this.baseUrl = base;
    this.originalUrl = base + url;
    this.path = url.slice(0, queryStart);
    this.query = { ...querystring.parse(url.slice(queryStart + 1)) };
    this.params = { 0: this.path };
    this.protocol = "http";
    this.ip = ip;
    this.socket = this.connection = { remoteAddress: ip, readable: true };
    this.headers = parseHeaders(lines);
    this.hostname = this.headers.host?.replace(/:\d+$/, "");
    /** @type {unknown} */
    this.body = content.length > 0 && !this.is("multipart") ? content : {};
  }

  /** @override */
  _read() {
    if (this.#content.length > 0) this.push(this.#content);
    this.push(null);
  }

  /**
   * @param {string} name
   * @returns {string | undefined}
   */
  get(name) {
    const key = name.toLowerCase().replace(/^referrer$/, "referer");
    return Object.hasOwn(this.headers, key) ? this.headers[key] : undefined;
  }

  /** @param {string} name */
  header(name) {
    return this.get(name);
  }

  /**
   * The first of `types` that the body has, false for none, and null without a body.
   * @param {...(string | string[])} types
   * @returns {string | false | null}
   */
  is(...types) {
    if (this.#content.length === 0) return null;
    const actual = (this.get("content-type") ?? "").replace(/\s*;.*/, "").toLowerCase();
    const parts = actual.split("/");
    const matches = (/** @type {string} */ type) =>
      (MEDIA_TYPES[type] ?? type).split("/").every((part, i) => part === "*" || part === parts[i]);
    const match = types.flat().find(matches);
    return match?.includes("*") ? actual : (match ?? false);
  }
}

/**
 * @param {string[]} lines
 * @returns {Record<string, string>}
 */
function parseHeaders(lines) {
  /** @type {Map<string, string>} */
  const headers = new Map();
  for (const line of lines) {
    const name = line.slice(0, line.indexOf(":"));
    const value = line.slice(name.length + 1);
    const separator = name === "cookie" ? "; " : ", ";
    headers.set(name, headers.has(name) ? headers.get(name) + separator + value : value);
  }
  return Object.fromEntries(headers);
}

module.exports = { Request, MEDIA_TYPES };
