// Loads the user's code, and words its failures without any frame of ours.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");

const NEEDS_IMPORT = ["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"];

/** The code does not hold what the manifest names, or a tool has worded the failure already. */
class LoadError extends Error {}

/**
 * @param {string} modulePath
 * @param {string} name
 * @returns {Promise<(event: object, context: object) => unknown>}
 */
async function load(modulePath, name) {
  const file = locate(modulePath);
  const exported = await evaluate(file).catch((error) => Promise.reject(withPlace(error, file)));
  // An ES module's default export stands for all of `module.exports`.
  const holders = [exported, exported?.default];
  const owner = holders.find((holder) => Object.hasOwn(Object(holder), name)) ?? exported;
  const handler = [owner?.[name], ...holders].find((value) => typeof value === "function");
  if (handler) return handler;
  const names = Object.keys(Object(exported)).join(", ") || "nothing";
  throw new LoadError(
    `module ${modulePath} exports no function named ${name}; it exports: ${names}`,
  );
}

/**
 * @param {string} modulePath
 * @returns {string}
 */
function locate(modulePath) {
  const endings = [".js", ".mjs", ".cjs", "/index.js"];
  const file = endings.map((ending) => path.resolve(modulePath + ending)).find(fs.existsSync);
  if (file) return file;
  const present = fs.readdirSync(".").slice(0, 20).join(", ");
  throw new LoadError(`there is no ${modulePath}.js; the function's files are: ${present}`);
}

/**
 * @param {string} file
 * @returns {Promise<any>}
 */
async function evaluate(file) {
  try {
    return require(file);
  } catch (error) {
    const code = /** @type {NodeJS.ErrnoException | undefined} */ (error)?.code;
    if (!NEEDS_IMPORT.includes(code ?? "")) throw error;
    return import(pathToFileURL(file).href);
  }
}

/**
 * Node does not say where an ES module's syntax error is, but its syntax check does.
 * @param {unknown} error
 * @param {string} file
 * @returns {unknown}
 */
function withPlace(error, file) {
  if (!(error instanceof SyntaxError) || !error.stack?.startsWith(error.name)) return error;
  const check = require("node:child_process").spawnSync(process.execPath, ["--check", file]);
  return check.status ? new LoadError(check.stderr.toString()) : error;
}

/**
 * @param {unknown} error
 * @returns {string}
 */
function describe(error) {
  const isPlumbing = (/** @type {string} */ line) =>
    line.includes(__dirname) || /^\s+at .*\bnode:|^Node\.js v/.test(line);
  const lines = wording(error).split("\n");
  return lines.filter((line) => !isPlumbing(line)).join("\n");
}

/**
 * Leaves out an error's other properties: those of HTTP clients hold whole requests, tokens too.
 * @param {unknown} error
 * @param {number} causesLeft
 * @returns {string}
 */
function wording(error, causesLeft = 4) {
  if (error instanceof LoadError) return error.message;
  if (!(error instanceof Error)) return `Thrown: ${inspect(error)}`;
  const cause =
    error.cause && causesLeft ? `\nCaused by ${wording(error.cause, causesLeft - 1)}` : "";
  return `${error.stack ?? error}${cause}`;
}

module.exports = { load, describe };
