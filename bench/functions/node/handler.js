"use strict";

const { price } = require("./orders.js");

/** @param {{ data: import("./orders.js").Order }} event */
exports.total = (event) => price(event.data);
