// Receives the screen by WebRTC.
import { openSocket } from "./api";
import { h } from "./dom";

const connectMs = 8000;

declare const MediaStreamTrackProcessor:
  (new (init: { track: MediaStreamTrack }) => { readable: ReadableStream<VideoFrame> }) | undefined;

type Draw = (frame: CanvasImageSource, width: number, height: number) => void;

async function forEachFrame(track: MediaStreamTrack, draw: Draw): Promise<void> {
  // This hands a frame over as soon as it is decoded. A video element holds it until the display's next turn.
  if (typeof MediaStreamTrackProcessor !== "undefined") {
    const frames = new MediaStreamTrackProcessor({ track }).readable.getReader();
    for (let next = await frames.read(); !next.done; next = await frames.read()) {
      draw(next.value, next.value.displayWidth, next.value.displayHeight);
      next.value.close();
    }
    return;
  }
  const video = h("video", { muted: true, playsInline: true, srcObject: new MediaStream([track]) });
  const show = (): void => {
    draw(video, video.videoWidth, video.videoHeight);
    video.requestVideoFrameCallback(show);
  };
  video.requestVideoFrameCallback(show);
  await video.play();
}

/** Passes frames to draw until the socket is closed. It closes the socket itself if none come, or the connection fails. */
export function showVideo(id: string, draw: Draw): WebSocket {
  const socket = openSocket(id, "/video");
  const giveUp = (): void => socket.close();
  const timer = setTimeout(giveUp, connectMs);
  let peer: RTCPeerConnection | undefined;
  const offer = async (iceServers: RTCIceServer[]): Promise<void> => {
    const connection = (peer = new RTCPeerConnection({ iceServers }));
    connection.onconnectionstatechange = () =>
      ["disconnected", "failed"].includes(connection.connectionState) && giveUp();
    const { track } = connection.addTransceiver("video", { direction: "recvonly" }).receiver;
    forEachFrame(track, (...frame) => {
      clearTimeout(timer);
      if (socket.readyState === WebSocket.OPEN) draw(...frame);
    }).catch(giveUp);
    // The server learns our addresses from the packets that come from them.
    await connection.setLocalDescription();
    socket.send(JSON.stringify({ sdp: connection.localDescription?.sdp }));
  };
  socket.onmessage = ({ data }: MessageEvent<string>) => {
    const { sdp, ice_servers } = JSON.parse(data) as { sdp?: string; ice_servers?: RTCIceServer[] | null };
    (peer ? peer.setRemoteDescription({ type: "answer", sdp }) : offer(ice_servers ?? [])).catch(giveUp);
  };
  socket.addEventListener("close", () => peer?.close());
  return socket;
}
