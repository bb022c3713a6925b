// The work that every Node server does.
"use strict";

/** @typedef {{ id: string, items: { cents: number, quantity: number }[] }} Order */

/** @param {Order} order */
function price(order) {
  const cents = order.items.reduce((sum, item) => sum + item.cents * item.quantity, 0);
  return { id: order.id, cents };
}

module.exports = { price };
