// The page of an E2B desktop's stream, which takes the parameters that E2B's SDK puts in its address.
// It holds noVNC, and so is built into a file that is not in git.
import RFB from "@novnc/novnc";

const settings = new URLSearchParams(location.search);
const form = document.querySelector("form")!;
const notice = document.querySelector("p")!;

function connect(password: string): void {
  const address = new URL("websockify", location.href.replace(/^http/, "ws"));
  address.searchParams.set("password", password);
  form.hidden = true;
  const viewer = new RFB(document.querySelector("main")!, address.href);
  viewer.viewOnly = settings.get("view_only") === "true";
  viewer.scaleViewport = settings.get("resize") !== "off";
  let wasConnected = false;
  viewer.addEventListener("connect", () => (wasConnected = true));
  viewer.addEventListener("disconnect", () => {
    notice.textContent = wasConnected
      ? "The stream has ended, or a person has taken over."
      : "Give the stream's password.";
    form.hidden = false;
  });
}

form.onsubmit = (event) => {
  event.preventDefault();
  connect(form.querySelector("input")!.value);
};
form.querySelector("input")!.value = settings.get("password") ?? "";
form.requestSubmit();
