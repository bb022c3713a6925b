// Writes what a handler returned to its response. Kubeless made JSON of every object, which is
// `{}` for most of those below.
"use strict";

const { Readable, Stream } = require("node:stream");
const { finished } = require("node:stream/promises");
const { setImmediate: nextTurn } = require("node:timers/promises");
const { types } = require("node:util");
const { MAX_RESPONSE } = require("./express.cjs");
const { describe } = require("./loader.cjs");

/** @typedef {import("express").Response} Response */

/** These describe the connection that a fetched response came by. */
const HOP_HEADERS = ["connection", "keep-alive", "content-length", "transfer-encoding", "trailer"];
const DECODED_BY_FETCH = /^((x-)?gzip|deflate|br|[, ])+$/i;

/**
 * @param {any} result
 * @param {import("./express.cjs").ExpressCall} call
 */
async function send(result, call) {
  const { request, response } = call;
  if (result !== response && isSink(result)) {
    await finished(result);
    result = undefined;
  }
  if (result === undefined || result === response) {
    // A parser that is still reading the request answers from its last event.
    if (request.readableFlowing && !call.isTaken) await finished(request).then(() => nextTurn());
    if (!call.isTaken && !call.isDelegated) call.endForHandler();
  } else if (!call.isTaken) {
    await write(result, response);
  }
}

/**
 * Whether the value is a stream that can only be written, as `pipe` often returns.
 * @param {any} value
 */
function isSink(value) {
  return value instanceof Stream && "writableEnded" in value && !("read" in value);
}

/**
 * @param {any} result
 * @param {Response} response
 * @returns {Promise<unknown>}
 */
async function write(result, response) {
  if (typeof result === "string" || typeof result === "bigint") return response.end(`${result}`);
  if (typeof result !== "object") return response.end(JSON.stringify(result));
  if (result === null) return response.json(result);
  if (result instanceof Error) return writeError(result, response);
  const bytes = asBytes(result);
  if (bytes) return response.headersSent ? response.end(bytes) : response.send(bytes);
  if (types.isTypedArray(result)) return writeNumbers(result, response);

  // Tags, since packages such as node-fetch have classes of their own.
  switch (result[Symbol.toStringTag]) {
    case "Response":
      return writeFetched(result, response);
    case "Blob":
    case "File":
      if (result.type && !response.hasHeader("content-type")) response.type(result.type);
      return write(await result.arrayBuffer(), response);
    case "FormData":
    case "URLSearchParams":
      return writeEncoded(new (Reflect.get(globalThis, "Response"))(result), response);
    case "Map":
    case "Headers":
      return response.json("toJSON" in result ? result : Object.fromEntries(result));
    case "Set":
    case "Array Iterator":
    case "Map Iterator":
    case "Set Iterator":
    case "Iterator Helper":
      return response.json("toJSON" in result ? result : [...result]);
    case "Generator":
      return writeChunks(result, response);
  }
  if (result instanceof Stream && !(Symbol.asyncIterator in result)) {
    return writeChunks(new Readable({ objectMode: true }).wrap(Object(result)), response);
  }
  const isStream = result instanceof Stream || !("toJSON" in result);
  if (isStream && Symbol.asyncIterator in result) return writeChunks(result, response);
  return response.json(result);
}

/**
 * @param {unknown} value
 * @returns {Buffer | undefined}
 */
function asBytes(value) {
  if (types.isAnyArrayBuffer(value)) return Buffer.from(value);
  if (!types.isUint8Array(value) && !types.isDataView(value)) return undefined;
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
}

/**
 * A returned error fails the call, but under the handler's own error status if it has set one.
 * @param {Error} error
 * @param {Response} response
 */
function writeError(error, response) {
  if (response.statusCode < 400) throw error;
  console.error(describe(error));
  response.sendStatus(response.statusCode);
}

/**
 * @param {NodeJS.TypedArray} numbers
 * @param {Response} response
 */
function writeNumbers(numbers, response) {
  const isBig = types.isBigInt64Array(numbers) || types.isBigUint64Array(numbers);
  if (!response.hasHeader("content-type")) response.type("json");
  response.send(isBig ? `[${numbers.join()}]` : JSON.stringify([...numbers]));
}

/**
 * @param {any} fetched A `Response` of the Fetch standard.
 * @param {Response} response
 */
async function writeFetched(fetched, response) {
  const body = Buffer.from(await fetched.arrayBuffer());
  for (const [name, value] of fetched.headers) {
    const isDecoded = name === "content-encoding" && fetched.url && DECODED_BY_FETCH.test(value);
    if (HOP_HEADERS.includes(name) || isDecoded) continue;
    // node-fetch joins cookies with commas, which no browser takes apart.
    if (name === "set-cookie") response.append(name, fetched.headers.raw?.()[name] ?? value);
    else response.setHeader(name, value);
  }
  response.status(fetched.status).end(body);
}

/**
 * @param {any} encoded A `Response` that was made to encode a form.
 * @param {Response} response
 */
async function writeEncoded(encoded, response) {
  response.setHeader("content-type", encoded.headers.get("content-type"));
  response.end(Buffer.from(await encoded.arrayBuffer()));
}

/**
 * Text and bytes are joined. Anything else, such as the rows of a cursor, makes a JSON array.
 * @param {Iterable<unknown> | AsyncIterable<unknown>} source
 * @param {Response} response
 */
async function writeChunks(source, response) {
  const chunks = [];
  let [size, isData] = [0, false];
  for await (const chunk of source) {
    const bytes = typeof chunk === "string" ? chunk : asBytes(chunk);
    // Both are copies, since a source may change what it has yielded.
    const kept = bytes ?? JSON.stringify(chunk) ?? "null";
    chunks.push({ bytes: Buffer.from(kept), isJson: bytes === undefined });
    isData ||= bytes === undefined;
    size += kept.length;
    if (size > MAX_RESPONSE) {
      throw new RangeError(`the returned stream is over the limit of ${MAX_RESPONSE} bytes`);
    }
  }
  if (!isData) return response.end(Buffer.concat(chunks.map(({ bytes }) => bytes)));
  const items = chunks.map(({ bytes, isJson }) => (isJson ? bytes : JSON.stringify(`${bytes}`)));
  if (!response.hasHeader("content-type")) response.type("json");
  return response.send(`[${items.join()}]`);
}

module.exports = { send };
