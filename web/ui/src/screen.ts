// Keeps a canvas showing a session's screen: by pictures at first, by video once that works, and by pictures again if it stops.
import { fit, showPictures } from "./pictures";
import { showVideo } from "./video";

export type Transport = "video" | "pictures";

const retryMs = 1000;

/** Returns a function that stops it. */
export function showScreen(id: string, canvas: HTMLCanvasElement, using: (transport: Transport) => void): () => void {
  let pictures: WebSocket | undefined;
  let video: WebSocket | undefined;
  let stopped = false;
  let videoWorks = false;
  const openPictures = (): void => {
    if (stopped || pictures) return;
    const socket = (pictures = showPictures(id, canvas, "?scrolls", () => using("pictures")));
    socket.onclose = () => {
      if (pictures === socket) {
        pictures = undefined;
        setTimeout(() => videoWorks || openPictures(), retryMs);
      }
    };
  };
  const closePictures = (): void => {
    pictures?.close();
    pictures = undefined;
  };
  openPictures();
  if (new URLSearchParams(location.search).get("transport") !== "pictures") {
    video = showVideo(id, (frame, width, height) => {
      videoWorks = true;
      closePictures();
      fit(canvas, width, height)?.drawImage(frame, 0, 0);
      using("video");
    });
    video.onclose = () => {
      videoWorks = false;
      openPictures();
    };
  }
  return () => {
    stopped = true;
    closePictures();
    video?.close();
  };
}
