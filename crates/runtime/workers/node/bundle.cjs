// What build.rs bundles into packages/express.cjs.
"use strict";

module.exports = { express: require("express") };
