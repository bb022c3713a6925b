"use strict";

const { setTimeout } = require("node:timers/promises");

/** @param {{ data: { ms: number } }} event */
exports.sleep = async ({ data: { ms } }) => {
  if (ms) await setTimeout(ms);
  return { slept: ms };
};
