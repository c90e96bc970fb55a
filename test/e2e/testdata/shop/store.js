const { execFileSync } = require("node:child_process");
const shout = require("shout");

const ask = (file, sql) => execFileSync("sqlite3", [file, `create table if not exists items (name); ${sql}`], { encoding: "utf8" });

exports.add = (file, name) => ask(file, `insert into items values (cast(x'${Buffer.from(name).toString("hex")}' as text))`);
exports.list = (file) => ask(file, "select name from items").split("\n").filter(Boolean).map(shout);
