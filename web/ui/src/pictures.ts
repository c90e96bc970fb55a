// Draws the frames of the screen socket, whose layout is in docs/viewer.md.
import { openSocket } from "./api";

export function fit(canvas: HTMLCanvasElement, width: number, height: number): CanvasRenderingContext2D | null {
  if (canvas.width !== width || canvas.height !== height) {
    Object.assign(canvas, { width, height });
    canvas.dispatchEvent(new Event("resize"));
  }
  return canvas.getContext("2d", { alpha: false });
}

async function decode(frame: ArrayBuffer): Promise<{ x: number; y: number; bitmap: ImageBitmap }[]> {
  const view = new DataView(frame);
  const decoding = [];
  for (let at = 4; at < frame.byteLength; ) {
    const [x, y, length] = [view.getUint16(at), view.getUint16(at + 2), view.getUint32(at + 4)];
    decoding.push(createImageBitmap(new Blob([new Uint8Array(frame, at + 8, length)])).then((bitmap) => ({ x, y, bitmap })));
    at += 8 + length;
  }
  return Promise.all(decoding);
}

/** Keeps a canvas up to date until the socket is closed. */
export function showPictures(id: string, canvas: HTMLCanvasElement, query = "", drawn?: () => void): WebSocket {
  const socket = openSocket(id, `/screen${query}`);
  let drawing = Promise.resolve();
  const draw = async (frame: ArrayBuffer): Promise<void> => {
    // All of a frame is decoded before any is drawn, so that it never shows half done.
    const patches = await decode(frame);
    if (socket.readyState === WebSocket.OPEN) {
      const context = fit(canvas, new DataView(frame).getUint16(0), new DataView(frame).getUint16(2));
      for (const { x, y, bitmap } of patches) context?.drawImage(bitmap, x, y);
      socket.send("drawn");
      drawn?.();
    }
    for (const { bitmap } of patches) bitmap.close();
  };
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data !== "string") drawing = drawing.then(() => draw(data)).catch(() => socket.close());
  };
  return socket;
}
