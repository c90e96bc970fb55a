// Files and the clipboard, in both directions.
import { call, list, Problem, send, sessionPath } from "./api";
import { button, complain, say } from "./chrome";
import { bytes, fill, h, save } from "./dom";
import type { Context, Panel } from "./panel";
import type { Action, GuestFile } from "./wire";

const mostListed = 2000;

export function filesPanel({ id }: Context): Panel {
  let folder = "/home/user";
  const route = (name: string, path: string): string =>
    sessionPath(id, `/files${name}?path=${encodeURIComponent(path)}`);
  const place = h("input.grow", {
    ariaLabel: "Folder",
    value: folder,
    spellcheck: false,
    onchange: () => void open(place.value).catch(complain),
  });
  const rows = h("ul.list.scroll", { ariaLabel: "Files" });
  rows.dataset.empty = "This folder is empty. Drop files here to upload them.";

  const download = async (file: GuestFile): Promise<void> => {
    const isFolder = file.type === "folder";
    save(
      await (await send("GET", route(isFolder ? "/archive" : "", file.path))).blob(),
      isFolder ? `${file.name}.tar` : file.name,
    );
  };
  const row = (file: GuestFile): HTMLElement => {
    const isFile = file.type === "file";
    return h(
      "li",
      {},
      button("link.grow", isFile ? "file" : "folder", file.name, () => (isFile ? download(file) : open(file.path))),
      h("span.quiet", {}, isFile && bytes(file.size)),
      button("bare", "download", `Download ${file.name}`, () => download(file)),
    );
  };
  let listings = 0;
  const open = async (path: string): Promise<void> => {
    const listing = ++listings;
    const files = await list<GuestFile>(route("/list", path), "files", mostListed);
    if (listing !== listings) return; // A slow answer must not replace a later one.
    place.value = folder = path;
    const rank = (file: GuestFile): number => Number(file.name.startsWith(".")) * 2 + Number(file.type !== "folder");
    fill(
      rows,
      ...files.sort((a, b) => rank(a) - rank(b)).map(row),
      files.length >= mostListed && h("li.quiet", {}, `Only the first ${files.length} are shown.`),
    );
  };
  const upload = async (files: FileList | null | undefined): Promise<void> => {
    for (const file of [...(files ?? [])]) {
      await send("PUT", route("", `${folder}/${file.name}`), file);
      say(`Uploaded ${file.name}`);
    }
    picker.value = "";
    await open(folder);
  };
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () => void upload(picker.files).catch(complain),
  });
  const up = button("bare", "up", "Parent folder", () => open(folder.replace(/\/+[^/]*\/*$/, "") || "/"));
  const element = h(
    "section",
    {},
    h(
      "div.row.pad",
      {},
      up,
      place,
      button("plain", "upload", "Upload", () => picker.click()),
      picker,
    ),
    rows,
  );
  element.ondragover = (event) => event.preventDefault();
  element.ondrop = (event) => {
    event.preventDefault();
    upload(event.dataTransfer?.files).catch(complain);
  };
  return { name: "Files", element, shown: () => void open(folder).catch(complain) };
}

export function clipboardPanel({ id }: Context): Panel {
  const text = h("textarea.grow", { ariaLabel: "Clipboard text", spellcheck: false });
  const act = async (action: Action): Promise<string> => {
    const { results } = await call<{ results: { text?: string; error?: { code: string; detail: string } }[] }>(
      "POST",
      sessionPath(id, "/actions"),
      { actions: [action] },
    );
    const { text = "", error } = results[0] ?? {};
    if (error) throw new Problem(error.code, error.detail);
    return text;
  };
  const get = button(
    "plain",
    "download",
    "Get from the session",
    async () => (text.value = await act({ type: "clipboard_get" })),
  );
  const set = button("plain", "upload", "Send to the session", async () => {
    await act({ type: "clipboard_set", text: text.value });
    say("The session's clipboard has the text");
  });
  const hint = h(
    "p.quiet",
    {},
    "On the screen itself, the usual keys copy and paste between your clipboard and the session's.",
  );
  return { name: "Clipboard", element: h("section.pad.gap", {}, text, h("div.row.wrap", {}, get, set), hint) };
}
