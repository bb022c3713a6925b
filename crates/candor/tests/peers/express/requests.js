// Requests drawn from a seed.
"use strict";

const { createHash } = require("node:crypto");
const zlib = require("node:zlib");

const WORDS = [
  "a",
  "café",
  "日本語",
  "😀",
  "a b+c",
  "&=%",
  '"q"',
  "\r\n",
  "\0",
  "<b>",
  "__proto__",
];
const QUERIES = [
  "a=1",
  "a=2",
  "b[c]=1",
  "b[d][]=2",
  "e[1]=x",
  "f",
  "g=%E9",
  "h=1+2",
  "callback=go",
];
const PATHS = ["/", "/a", "/a/b/", "/caf%C3%A9", "/a%2Fb", "/a//b", "/a;b=1"];
const HEADERS = [
  ["Accept", "text/csv"],
  ["Accept", "application/json;q=0.5, text/html"],
  ["Accept", "image/png"],
  ["Accept-Language", "de, en;q=0.7"],
  ["Accept-Encoding", "br"],
  ["Cookie", "a=1; b=caf%C3%A9"],
  ["Cookie", "c=j%3A%7B%22x%22%3A1%7D"],
  ["Range", "bytes=2-7"],
  ["If-None-Match", "*"],
  ["Referer", "http://example.test/"],
  ["User-Agent", "one"],
  ["User-Agent", "two"],
  ["X-Requested-With", "XMLHttpRequest"],
  ["X-Forwarded-For", "192.0.2.1"],
  ["X-Empty", ""],
  ["X-Latin", "caf\xe9: 1"],
  ["Event-Type", "a"],
  ["Event-Type", "b"],
  ["Event-Namespace", "cli.kubeless.io"],
];

class Requests {
  #seed;
  #drawn = 0;

  constructor(seed) {
    this.#seed = seed;
  }

  #bytes(outputLength) {
    return createHash("shake256", { outputLength })
      .update(`${this.#seed} ${this.#drawn++}`)
      .digest();
  }

  #below(bound) {
    return this.#bytes(4).readUInt32LE() % bound;
  }

  #pick(choices) {
    return choices[this.#below(choices.length)];
  }

  #some(most, make) {
    return Array.from({ length: this.#below(most + 1) }, make);
  }

  #text() {
    return `t${this.#some(6, () => this.#pick(WORDS)).join("")}`;
  }

  #json(depth) {
    const leaves = [() => this.#text(), () => this.#below(1e9) / 7, () => null, () => false];
    const list = () => this.#some(3, () => this.#json(depth - 1));
    const object = () => Object.fromEntries(list().map((value) => [this.#pick(WORDS), value]));
    return this.#pick(depth > 0 ? [...leaves, list, object, object] : leaves)();
  }

  #multipart() {
    const part = (name, rest, content) => [
      `--edge\r\nContent-Disposition: form-data; name="${name}"${rest}\r\n\r\n`,
      content,
      "\r\n",
    ];
    const fields = this.#some(3, (_, n) => part(`field${n}`, "", this.#text()));
    const files = this.#some(2, (_, n) =>
      part("file", `; filename="é${n}.bin"`, this.#bytes(1 + this.#below(200_000))),
    );
    const pieces = [part("first", "", "1"), fields, files, "--edge--\r\n"].flat(2);
    return Buffer.concat(pieces.map((piece) => Buffer.from(piece)));
  }

  #content() {
    const json = ["application/json", "application/json; charset=UTF-8", "Application/JSON"];
    return this.#pick([
      () => [this.#pick(json), JSON.stringify(this.#json(3))],
      () => ["application/cloudevents+json", JSON.stringify(this.#json(2))],
      () => [this.#pick(["text/plain", undefined]), this.#text()],
      () => ["text/plain; charset=iso-8859-1", Buffer.from(this.#text(), "latin1")],
      () => ["text/xml; charset=utf-16le", Buffer.from(this.#text(), "utf16le")],
      () => ["application/octet-stream", this.#bytes(1 + this.#below(70_000))],
      () => ["application/x-www-form-urlencoded", `${new URLSearchParams({ a: this.#text() })}`],
      () => ["multipart/mixed; boundary=edge", `--edge\r\n\r\n${this.#text()}\r\n--edge--`],
      () => [
        `${this.#pick(["multipart", "Multipart"])}/form-data; boundary=edge`,
        this.#multipart(),
      ],
    ])();
  }

  /** A request for the handler of that name. */
  next(handler) {
    const method = this.#pick(["GET", "HEAD", "DELETE", "POST", "POST", "POST", "PUT", "PATCH"]);
    const query = this.#some(4, () => this.#pick(QUERIES)).join("&");
    const path = this.#pick(PATHS) + (query && `?${query}`);
    const headers = [handler === "plain" ? ["Event-Id", handler] : ["X-Handler", handler]];
    headers.push(...this.#some(4, () => this.#pick(HEADERS)));
    if (!method.startsWith("P")) return { method, path, headers };

    const [type, content] = this.#content();
    if (type) headers.push(["Content-Type", type]);
    const encoding =
      /form-data/.test(type) || this.#pick(["gzip", "GZIP", "deflate", "identity", 0, 0]);
    const compress = { gzip: zlib.gzipSync, GZIP: zlib.gzipSync, deflate: zlib.deflateSync }[
      encoding
    ];
    if (typeof encoding === "string") headers.push(["Content-Encoding", encoding]);
    const body = compress?.(content) ?? Buffer.from(content);
    headers.push(
      this.#pick([
        ["Content-Length", `${body.length}`],
        ["Transfer-Encoding", "chunked"],
      ]),
    );
    return { method, path, headers, body };
  }
}

module.exports = { Requests };
