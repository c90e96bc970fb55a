const { text } = require("node:stream/consumers");
const store = require("./store.js");

require("node:http").createServer(async (request, response) => {
  if (request.method === "POST") store.add("shop.db", await text(request));
  response.end(store.list("shop.db").join(","));
}).listen(3000, "127.0.0.1");
