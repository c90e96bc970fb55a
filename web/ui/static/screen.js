// Draws the frames of the screen socket. The package comment of web/live has their layout.

/**
 * @param {HTMLCanvasElement} canvas
 * @param {ArrayBuffer} frame
 */
export async function draw(canvas, frame) {
  const view = new DataView(frame);
  const decoding = [];
  for (let at = 4; at < frame.byteLength; ) {
    const [x, y, length] = [view.getUint16(at), view.getUint16(at + 2), view.getUint32(at + 4)];
    const png = new Blob([new Uint8Array(frame, at + 8, length)], { type: "image/png" });
    decoding.push(createImageBitmap(png).then((bitmap) => ({ x, y, bitmap })));
    at += 8 + length;
  }
  // All of a frame is decoded before any is drawn, so that it never shows half done.
  const patches = await Promise.all(decoding);
  const [width, height] = [view.getUint16(0), view.getUint16(2)];
  if (canvas.width !== width || canvas.height !== height) {
    Object.assign(canvas, { width, height });
  }
  for (const { x, y, bitmap } of patches) {
    canvas.getContext("2d")?.drawImage(bitmap, x, y);
    bitmap.close();
  }
}
