const assert = require("node:assert");
const { test } = require("node:test");
const store = require("./store.js");

test("an item is kept", () => {
  store.add("test.db", "it's");
  assert.deepEqual(store.list("test.db"), ["IT'S"]);
});
