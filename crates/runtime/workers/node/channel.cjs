// The framed channel to the front. `frame.rs` describes the format.
"use strict";

const net = require("node:net");

const DESCRIPTOR = 3;
const [LISTENING, REPLY, RAISED, LOAD_FAILED] = [0, 1, 2, 3];
const LENGTH_SIZE = 4;
const CALL_HEADER_SIZE = 13;
const MESSAGE_HEADER_SIZE = 15;
const OUTBOX_SIZE = 1 << 16;
const NOTHING = Buffer.alloc(0);

/**
 * One call. Its head is `batch[head..body]` and its body `batch[body..end]`.
 * @typedef {{id: number, flags: number, batch: Buffer, head: number, body: number, end: number}} Call
 */

class Channel {
  #socket = new net.Socket({ fd: DESCRIPTOR, readable: true, writable: true });
  // Messages wait in `#outbox[#sent..#filled]`, so that one write answers a whole batch.
  #outbox = Buffer.allocUnsafe(OUTBOX_SIZE);
  #sent = 0;
  #filled = 0;
  #flushDue = false;
  #batchTaken = false;
  /** @type {Buffer[]} */
  #pieces = [];
  #received = 0;
  #takesMore = true;
  /** How many calls have no answer yet. */
  unanswered = 0;

  /** @param {(call: Call) => void} take */
  listen(take) {
    this.#socket.on("close", () => process.exit(0));
    this.#socket.on("error", (error) => console.error(`the channel to the front broke: ${error}`));
    this.#socket.on("data", (piece) => {
      const batch = this.#assemble(/** @type {Buffer} */ (piece));
      if (!batch) return;
      for (let end = LENGTH_SIZE; end < batch.length;) {
        const [id, flags] = [batch.readUInt32LE(end), batch.readUInt8(end + 4)];
        const head = end + CALL_HEADER_SIZE;
        const body = head + batch.readUInt32LE(end + 5);
        end = body + batch.readUInt32LE(end + 9);
        this.unanswered += 1;
        take({ id, flags, batch, head, body, end });
      }
      this.#askForMore();
    });
    this.#askForMore();
  }

  /**
   * @param {number} id
   * @param {number} status
   * @param {Buffer} head
   * @param {string | Buffer} body
   */
  reply(id, status, head, body) {
    this.unanswered -= 1;
    this.#queue(REPLY, id, status, head, body);
  }

  /**
   * @param {number} id
   * @param {string} explanation
   */
  raised(id, explanation) {
    this.unanswered -= 1;
    this.#queue(RAISED, id, 0, NOTHING, explanation);
  }

  /** After the next batch at the latest, the front gives its calls to another worker. */
  takeNoMore() {
    this.#takesMore = false;
  }

  /** @param {string} explanation */
  loadFailed(explanation) {
    this.#queue(LOAD_FAILED, 0, 0, NOTHING, explanation);
    this.#flush();
    this.#socket.end(() => process.exit(1));
  }

  /**
   * The front sends one batch at a time, so no piece runs past the end of one.
   * @param {Buffer} piece
   * @returns {Buffer | undefined}
   */
  #assemble(piece) {
    this.#pieces.push(piece);
    this.#received += piece.length;
    if (this.#received < LENGTH_SIZE) return undefined;
    const start = this.#pieces.length === 1 ? piece : Buffer.concat(this.#pieces, LENGTH_SIZE);
    if (this.#received < LENGTH_SIZE + start.readUInt32LE(0)) return undefined;
    const batch = this.#pieces.length === 1 ? piece : Buffer.concat(this.#pieces);
    this.#pieces = [];
    this.#received = 0;
    return batch;
  }

  #askForMore() {
    this.#batchTaken = this.#takesMore;
    this.#flushSoon();
  }

  /**
   * @param {number} kind
   * @param {number} id
   * @param {number} status
   * @param {Buffer} head
   * @param {string | Buffer} body
   */
  #queue(kind, id, status, head, body) {
    const text = typeof body === "string";
    // Three bytes a character are always enough, and spare short texts a pass to measure them.
    const most = text && body.length < OUTBOX_SIZE ? body.length * 3 : Buffer.byteLength(body);
    const needed = MESSAGE_HEADER_SIZE + head.length + most;
    if (this.#filled + needed > this.#outbox.length) {
      this.#flush();
      this.#outbox = Buffer.allocUnsafe(Math.max(needed, OUTBOX_SIZE));
      this.#sent = this.#filled = 0;
    }
    const [outbox, start] = [this.#outbox, this.#filled];
    const bodyStart = start + MESSAGE_HEADER_SIZE + head.length;
    const bodySize = text ? outbox.write(body, bodyStart) : body.copy(outbox, bodyStart);
    outbox.writeUInt8(kind, start);
    outbox.writeUInt32LE(id, start + 1);
    outbox.writeUInt16LE(status, start + 5);
    outbox.writeUInt32LE(head.length, start + 7);
    outbox.writeUInt32LE(bodySize, start + 11);
    outbox.set(head, start + MESSAGE_HEADER_SIZE);
    this.#filled = bodyStart + bodySize;
    this.#flushSoon();
  }

  // Waiting for the end of this turn of the event loop lets promises that are ready settle first.
  #flushSoon() {
    if (this.#flushDue) return;
    this.#flushDue = true;
    setImmediate(this.#endTurn);
  }

  #endTurn = () => {
    if (this.#batchTaken) this.#queue(LISTENING, 0, 0, NOTHING, "");
    this.#batchTaken = this.#flushDue = false;
    this.#flush();
  };

  #flush() {
    if (this.#sent === this.#filled) return;
    this.#socket.write(this.#outbox.subarray(this.#sent, this.#filled));
    this.#sent = this.#filled;
  }
}

/**
 * One of a call's headers, with repeated values joined.
 * @param {Call} call
 * @param {string} name In lower case.
 * @returns {string | undefined}
 */
function header({ batch, head, body }, name) {
  const [, ...rests] = batch.toString("latin1", head, body).split(`\n${name}:`);
  return rests.length > 0 ? rests.map((rest) => rest.split("\n", 1)[0]).join(", ") : undefined;
}

module.exports = {
  Channel,
  header,
  JSON_BODY: 1,
  MULTIPART_BODY: 2,
  EVENT_HEADERS: 4,
  ENCODED_BODY: 8,
  NOTHING,
};
