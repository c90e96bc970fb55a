// Calls the server with the page's credential, which goes in a header and never in a URL.

/** The app's own address. The script is two folders below it. */
export const root = new URL("../../", import.meta.url);

const storageKey = "carrel.sign-in";

/** A session's link has its credential in the fragment. Otherwise it is the one that signing in gave. */
const credential = (): string => location.hash.slice(1) || (localStorage.getItem(storageKey) ?? "");

export const isSignedIn = (): boolean => localStorage.getItem(storageKey) !== null;

export class Problem extends Error {
  constructor(
    readonly code: string,
    detail: string,
  ) {
    super(detail);
  }
}

export const codeOf = (error: unknown): string => (error instanceof Problem ? error.code : "");

export async function send(
  method: string,
  path: string,
  body?: BodyInit,
  authorization = `Link ${credential()}`,
): Promise<Response> {
  const response = await fetch(new URL(`v1${path}`, root), { method, body, headers: { Authorization: authorization } });
  if (!response.ok) {
    const problem = (await response.json().catch(() => ({}))) as { code?: string; detail?: string };
    throw new Problem(problem.code ?? "", problem.detail ?? `The server answered ${response.status}.`);
  }
  return response;
}

export async function call<T = unknown>(method: string, path: string, body?: unknown): Promise<T> {
  const response = await send(method, path, body === undefined ? undefined : JSON.stringify(body));
  return (response.status === 204 ? undefined : await response.json()) as T;
}

/** Gathers every page of a list, or as many as make `most` items. */
export async function list<T>(path: string, field: string, most = Infinity): Promise<T[]> {
  const items: T[] = [];
  for (let after = ""; ;) {
    const page = await call<Record<string, unknown>>(
      "GET",
      `${path}${path.includes("?") ? "&" : "?"}after=${encodeURIComponent(after)}`,
    );
    items.push(...(page[field] as T[]));
    after = page.next as string;
    if (!after || items.length >= most) return items;
  }
}

export const sessionPath = (id: string, rest = ""): string => `/sessions/${encodeURIComponent(id)}${rest}`;

export function openSocket(id: string, route: string): WebSocket {
  const url = new URL(`v1${sessionPath(id, route)}`, root);
  url.protocol = url.protocol.replace("http", "ws");
  // A mangled link must be refused by the server, not by the browser.
  const socket = new WebSocket(url, ["carrel", `carrel.link.${credential().replace(/[^\w.-]/g, "_")}`]);
  socket.binaryType = "arraybuffer";
  return socket;
}

/** The address of a session's page, with this page's link if it has one. */
export const pageOf = (page: "view" | "replay", id: string): string =>
  new URL(`${page}/${encodeURIComponent(id)}${location.hash}`, root).href;

/** Exchanges an invitation or the token for a credential that lasts some hours. Only that is kept. */
export async function signIn(authorization: string): Promise<void> {
  const answer = (await (await send("POST", "/sign-in", undefined, authorization)).json()) as { credential: string };
  localStorage.setItem(storageKey, answer.credential);
}

export async function signOut(): Promise<void> {
  try {
    await call("DELETE", "/sign-in");
  } finally {
    localStorage.removeItem(storageKey);
    location.reload();
  }
}
