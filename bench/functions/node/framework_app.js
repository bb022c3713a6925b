"use strict";

const functions = require("@google-cloud/functions-framework");
const { price } = require("./orders.js");

functions.http("total", (request, response) => {
  response.json(price(request.body));
});
