// Picks the page that the address names.
import { root } from "./api";
import { applyTheme } from "./chrome";
import { showReplay } from "./replay";
import { showSession } from "./session";
import { showWall } from "./wall";

applyTheme();
addEventListener("hashchange", () => location.reload());
const [page, id = ""] = location.pathname.slice(root.pathname.length).split("/").map(decodeURIComponent);
if (page === "view") {
  showSession(id);
} else if (page === "replay") {
  void showReplay(id);
} else {
  void showWall();
}
