// Calls the handlers from a real Express 4 app, by the contract of Kubeless's Node runtime.
"use strict";

const express = require("express");
const { main } = require("./project/handler.js");

const DESCRIBING = ["event-type", "event-id", "event-time", "event-namespace"];

function eventOf(request, response) {
  const event = Object.fromEntries(DESCRIBING.map((name) => [name, request.get(name)]));
  const text = request.body.length > 0 ? String(request.body) : undefined;
  const data = text && request.is("application/json") ? JSON.parse(text) : (text ?? request.body);
  return { ...event, data, extensions: { request, response } };
}

const app = express().set("env", "production");
app.use(express.raw({ type: (request) => !request.is("multipart/form-data"), limit: "1mb" }));
app.all("*", async (request, response) => {
  try {
    const result = await main(eventOf(request, response), {});
    if (response.writableEnded) return;
    if (typeof result === "object") response.json(result);
    else response.end(typeof result === "string" ? result : JSON.stringify(result));
  } catch {
    if (!response.headersSent) response.sendStatus(500);
  }
});
const server = app.listen(0, "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}`),
);
