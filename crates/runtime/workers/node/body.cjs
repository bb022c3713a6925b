// A call's body as Kubeless's body-parser gave it: inflated, and then JSON or UTF-8 text.
"use strict";

const { ENCODED_BODY, JSON_BODY, MULTIPART_BODY, header } = require("./channel.cjs");

/** @typedef {import("./channel.cjs").Call} Call */

// The front has checked the variable, and holds the compressed body to the same limit.
const LIMIT_MIB = Number(process.env.REQ_MB_LIMIT ?? 1);

/** The caller's mistake, for which no handler runs. */
class BodyError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Whether the body is left for the handler's own parser.
 * @param {Call} call
 * @returns {boolean}
 */
function isUpload(call) {
  if (!(call.flags & MULTIPART_BODY)) return false;
  return /^multipart\/form-data\s*(;|$)/i.test(header(call, "content-type") ?? "");
}

/**
 * The inflated body, or nothing if it is to be read as it came.
 * @param {Call} call
 * @returns {Buffer | undefined}
 */
function inflateBody(call) {
  if (!(call.flags & ENCODED_BODY) || call.body === call.end || isUpload(call)) return undefined;
  const encoding = header(call, "content-encoding")?.toLowerCase() || "identity";
  if (encoding === "identity") return undefined;
  if (encoding !== "gzip" && encoding !== "deflate") {
    throw new BodyError(415, "The body's Content-Encoding must be gzip, deflate or identity");
  }
  const zlib = require("node:zlib");
  const inflate = encoding === "gzip" ? zlib.gunzipSync : zlib.inflateSync;
  try {
    return inflate(call.batch.subarray(call.body, call.end), { maxOutputLength: LIMIT_MIB << 20 });
  } catch (error) {
    if (Object(error).code !== "ERR_BUFFER_TOO_LARGE") {
      throw new BodyError(400, `The body is declared as ${encoding}, but is not: ${error}`);
    }
    const message = `The inflated body is over the limit of ${LIMIT_MIB} MiB; REQ_MB_LIMIT raises it`;
    throw new BodyError(413, message);
  }
}

/**
 * `event.data`.
 * @param {Call} call
 * @param {Buffer | undefined} inflated
 * @returns {unknown}
 */
function readData(call, inflated) {
  if (isUpload(call)) return {};
  const text = inflated ? inflated.toString() : call.batch.toString("utf8", call.body, call.end);
  if (text === "") return {};
  if (!(call.flags & JSON_BODY)) return text;
  try {
    return JSON.parse(text.startsWith("\ufeff") ? text.slice(1) : text);
  } catch (error) {
    throw new BodyError(400, `The body is declared as JSON, but is not: ${error}`);
  }
}

module.exports = { BodyError, inflateBody, isUpload, readData };
