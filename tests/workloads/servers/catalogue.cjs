// Express serves a page of items as JSON, on a port of loopback that it writes to ./port.
const fs = require("fs");
const app = require("express")();

app.get("/items", function listItems(request, response) {
  const ids = Array.from({ length: 20 }, (_, index) => 20 * Number(request.query.page) + index);
  response.json(ids.map((id) => ({ id, name: `item ${id}`, price: id * 1.25 })));
});
const server = app.listen(0, "127.0.0.1", () => fs.writeFileSync("port", String(server.address().port)));
// `--cpu-prof` writes its file only at an orderly exit.
process.on("SIGTERM", () => process.exit());
