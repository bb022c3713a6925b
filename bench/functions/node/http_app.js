"use strict";

const http = require("node:http");
const { price } = require("./orders.js");

const server = http.createServer((request, response) => {
  /** @type {Buffer[]} */
  const chunks = [];
  request.on("data", (chunk) => chunks.push(chunk));
  request.on("end", () => {
    const body = JSON.stringify(price(JSON.parse(Buffer.concat(chunks).toString())));
    response.writeHead(200, {
      "Content-Type": "application/json",
      "Content-Length": Buffer.byteLength(body),
    });
    response.end(body);
  });
});

server.listen(Number(process.argv[2]), "127.0.0.1");
