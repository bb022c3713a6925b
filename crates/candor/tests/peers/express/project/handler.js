// Handlers that run under both servers. The header `x-handler` picks one.
"use strict";

const { createHash } = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const { pipeline } = require("node:stream/promises");
const zlib = require("node:zlib");
const busboy = require("busboy");
const cookieParser = require("cookie-parser");
const express = require("express");
const multer = require("multer");

const ROWS = `${__dirname}/rows.csv`;
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
const through = (middleware, req, res) =>
  new Promise((resolve, reject) => middleware(req, res, (e) => (e ? reject(e) : resolve())));
const closed = (res) => new Promise((resolve) => res.on("close", resolve));

const inner = express();
inner.all(["/:first/:second?", "*"], (req, res) => res.json([req.params, req.query]));

/** These report what they were sent. */
const readers = {
  describe: (req, res, event) => ({
    event: { ...event, extensions: Object.keys({ ...event.extensions }) },
    real: [
      req instanceof http.IncomingMessage,
      res instanceof http.ServerResponse,
      req.res === res,
    ],
    line: [req.method, req.url, req.path, req.params, req.query, req.route.path, req.httpVersion],
    peer: [req.ip, req.ips, req.protocol, req.secure, req.hostname, req.subdomains, req.xhr],
    headers: [req.headers, req.rawHeaders.length, req.get("Referrer")],
    body: Buffer.isBuffer(req.body) ? digest(req.body) : req.body,
    is: [req.is("json"), req.is("text/*"), req.is("multipart"), req.is("urlencoded")],
    accepts: [req.accepts("csv", "json"), req.acceptsLanguages(), req.acceptsEncodings("gzip")],
    range: req.range(20),
  }),
  echo: (req, res) => void res.send(req.body),
  async cookies(req, res) {
    await through(cookieParser("key"), req, res);
    res.cookie("signed", req.query, { signed: true });
    return req.cookies;
  },
  async multer(req, res) {
    await through(multer().any(), req, res);
    const files = req.files?.map((file) => ({ ...file, buffer: digest(file.buffer) }));
    return req.files ? { fields: req.body, files } : "no upload";
  },
  busboy(req) {
    if (!req.is("multipart/form-data")) return "no upload";
    const parts = [];
    const parser = busboy({ headers: req.headers })
      .on("field", (name, value) => parts.push([name, value]))
      .on("file", (name, file, about) => {
        const hash = createHash("sha256").on("data", (sum) =>
          parts.push([about, sum.toString("hex")]),
        );
        file.pipe(hash);
      });
    return pipeline(req, parser).then(() => parts.map((part) => JSON.stringify(part)).sort());
  },
  innerApp: (req, res) => void inner(req, res),
};

/** These answer in some way of their own. */
const writers = {
  text: () => "café",
  number: () => 4.5,
  nothing: () => {},
  nil: () => null,
  date: () => new Date(0),
  throws: () => Promise.reject(new Error("refused")),
  statusAndResult: (req, res) => (res.status(201).set("X-A", ["1", "2"]), [1]),
  sendNumber: (req, res) => res.send(404),
  sendStatus: (req, res) => res.sendStatus(418),
  noContent: (req, res) => res.status(204).send("dropped"),
  svg: (req, res) => res.type("svg").send("<svg/>"),
  jpg: (req, res) => res.type("jpg").send(Buffer.from([255, 216, 0])),
  charset: (req, res) => res.set("Content-Type", "text/plain").send("café"),
  cookie: (req, res) => res.cookie("a", { x: 1 }, { sameSite: true }).clearCookie("b").end(),
  attachment: (req, res) =>
    res.attachment("résumé.csv").vary("Accept").links({ next: "/2" }).send(""),
  redirect: (req, res) => res.redirect(301, "/é?a=<b>"),
  jsonp: (req, res) => res.jsonp({ a: "\u2028" }),
  format(req, res) {
    res.format({ json: () => res.json(1), csv: () => res.send("1") });
    return closed(res);
  },
  writeHead: (req, res) =>
    res.writeHead(202, "Fine", ["X-A", "1", "X-B", "a: b"]).end("ff00", "hex"),
  chunked(req, res) {
    res.setHeader("Transfer-Encoding", "chunked").write("a\r\n\r\n");
    return "b";
  },
  hints: (req, res) => (res.writeEarlyHints({ link: "</a.css>; rel=preload" }), "after"),
  sendFile: (req, res) => (res.sendFile(ROWS, { lastModified: false, etag: false }), closed(res)),
  download: (req, res) => (res.download(ROWS, { lastModified: false, etag: false }), closed(res)),
  missingFile: (req, res) => (res.sendFile(`${ROWS}.absent`), closed(res)),
  pipeline: (req, res) => pipeline(fs.createReadStream(ROWS), zlib.createGzip(), res),
  async large(req, res) {
    const piece = Buffer.alloc(100_000);
    for (let n = 0; n < 5; n++) await new Promise((done) => res.write(piece.fill(n), done));
  },
  afterEnd(req, res) {
    res.json("first");
    throw new Error("too late");
  },
};

exports.readers = Object.keys(readers);
exports.writers = Object.keys(writers);
exports.main = (event) => {
  // This one never asks for Express's objects.
  if (event["event-id"] === "plain") return { got: event.data };
  const { request, response } = event.extensions;
  return { ...readers, ...writers }[request.get("x-handler")](request, response, event);
};
