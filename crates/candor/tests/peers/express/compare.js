// Every difference that this allows is listed in docs/from-kubeless.md.
"use strict";

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const os = require("node:os");
const { buffer } = require("node:stream/consumers");
const { after, before, describe, it } = require("node:test");
const zlib = require("node:zlib");
const { readers, writers } = require("./project/handler.js");
const { Requests } = require("./requests.js");

/** The front frames replies and decides about origins, and does not advertise Express. */
const FRONT_HEADERS =
  /^(date|connection|keep-alive|transfer-encoding|x-powered-by|access-control-.*)$/;

const agent = new http.Agent({ keepAlive: true });
const children = [];
const scratch = fs.mkdtempSync(`${os.tmpdir()}/candor-express-`);
let candor, express;

/** Gives the address that the program prints once it serves. */
async function start(program, ...parameters) {
  const env = { ...process.env, CANDOR_CACHE_DIR: scratch };
  const child = spawn(program, parameters, { env, stdio: ["ignore", "pipe", "pipe"] });
  children.push(child);
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  const [printed] = await Promise.race([once(child.stdout, "data"), once(child, "close")]);
  return /http:\/\/\S+/.exec(printed)?.[0] ?? assert.fail(`${program} did not start:\n${log}`);
}

async function call(address, { method, path, headers, body }) {
  const all = [["Host", "localhost:80"], ...headers].flat();
  const request = http.request(address + path, { agent, method, headers: all }).end(body);
  const [response] = await once(request, "response");
  const kept = Object.entries(response.headers).filter(([name]) => !FRONT_HEADERS.test(name));
  return {
    status: response.statusCode,
    headers: Object.fromEntries(kept),
    body: (await buffer(response)).toString("latin1"),
  };
}

const callBoth = (request) => Promise.all([call(candor, request), call(express, request)]);

async function compare(handler, request) {
  const [ours, theirs] = await callBoth(request);
  // A reply is sent whole, so it has a length where Express's is chunked.
  if (!theirs.headers["content-length"]) delete ours.headers["content-length"];
  if (ours.status === 500) ours.headers = theirs.headers;
  // A result goes without an ETag, and so without 304, if the handler never asks for Express.
  if (handler === "plain") {
    delete theirs.headers.etag;
    if (theirs.status === 304) return assert.equal(ours.status, 200);
  }
  assert.deepEqual({ ...ours, request }, { ...theirs, request });
}

function post(headers, body) {
  const all = { "Event-Id": "plain", "Content-Length": `${body.length}`, ...headers };
  return { method: "POST", path: "/", headers: Object.entries(all), body };
}

describe("Candor and Express", () => {
  before(async () => {
    [candor, express] = await Promise.all([
      start(process.env.CANDOR, "run", "project", "--listen", "127.0.0.1:0"),
      start(process.execPath, "peer.js"),
    ]);
  });

  after(async () => {
    agent.destroy();
    await Promise.all(children.map((child) => child.kill() && once(child, "close")));
    fs.rmSync(scratch, { recursive: true });
  });

  for (const [handlers, count] of [
    [["plain", ...readers], 80],
    [writers, 15],
  ]) {
    for (const handler of handlers) {
      it(`agree on ${handler}`, async () => {
        const requests = new Requests(handler);
        for (let n = 0; n < count; n++) await compare(handler, requests.next(handler));
      });
    }
  }

  it("hold a body to the same limit after inflating it, and refuse the same encodings", async () => {
    const sized = (size) => zlib.gzipSync(Buffer.alloc(size, "a"));
    for (const [encoding, body, status] of [
      ["gzip", sized(1 << 20), 200],
      ["gzip", sized((1 << 20) + 1), 413],
      ["gzip", sized(100).subarray(0, 15), 400],
      ["deflate", "plain text", 400],
      ["br", zlib.brotliCompressSync("a"), 415],
    ]) {
      const answers = await callBoth(post({ "Content-Encoding": encoding }, body));
      assert.deepEqual(
        answers.map((answer) => answer.status),
        [status, status],
        encoding,
      );
    }
  });

  it("differ where Kubeless failed a call or gave an empty Buffer", async () => {
    const json = { "Content-Type": "application/json" };
    const malformedPath = { ...post({ "Event-Id": "1", "X-Handler": "text" }, "a"), path: "/%zz" };
    for (const [request, expected] of [
      [post(json, "{oops"), [400, 500]],
      [post(json, Buffer.from("\ufeff{}")), [200, 500]],
      [malformedPath, [200, 400]],
    ]) {
      assert.deepEqual(
        (await callBoth(request)).map((answer) => answer.status),
        expected,
      );
    }
    const bodies = (await callBoth(post({}, ""))).map((answer) => JSON.parse(answer.body).got);
    assert.deepEqual(bodies, [{}, { type: "Buffer", data: [] }]);
  });
});
