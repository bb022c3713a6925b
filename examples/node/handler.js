"use strict";

/**
 * Greets the `name` in a JSON body, or the world. A returned object is sent as JSON.
 * @param {{ data?: { name?: string } | string | null }} event
 * @returns {{ message: string }}
 */
function greet({ data }) {
  const name = typeof data === "object" ? data?.name : undefined;
  return { message: `Hello, ${name ?? "world"}!` };
}

module.exports = { greet };
