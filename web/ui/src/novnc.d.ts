// noVNC has no types of its own.
declare module "@novnc/novnc" {
  export default class RFB extends EventTarget {
    constructor(target: Element, url: string);
    viewOnly: boolean;
    scaleViewport: boolean;
  }
}
