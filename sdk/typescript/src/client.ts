import type * as api from "./api.js";
import { save } from "./disk.js";
import { type ClientOptions, Endpoint, segment } from "./endpoint.js";
import { Governance } from "./governance.js";
import { type Allowing, type Command, commandFields, idOf, type Selector, selectors, withEgress } from "./handle.js";
import { forksOf, Session, type Sessions } from "./session.js";
import type { Stream } from "./stream.js";
import { type CallOptions, type Content, Transport } from "./transport.js";

const snapshotPath = (snapshot: api.Snapshot | string): string => `/snapshots/${segment(idOf(snapshot))}`;

/** Calls one server. It holds nothing that must be closed. */
export class Client extends Governance {
  protected readonly transport: Transport;

  constructor(options: ClientOptions | Transport = {}) {
    super();
    this.transport = options instanceof Transport ? options : new Transport(new Endpoint(options));
  }

  /** Gives a client whose calls have these options. */
  with(options: CallOptions): Client {
    return new Client(this.transport.with(options));
  }

  server(): Promise<api.Server> {
    return this.transport.call("GET", "/server");
  }

  /** Starts a session, ready for use. The default image is "desktop". */
  async create(image?: string, options: Allowing<Omit<api.CreateSession, "image">> = {}): Promise<Session> {
    const json = { image, ...withEgress(options) };
    return Session.made(this.transport, await this.transport.call("POST", "/sessions", { json }));
  }

  /** Gives a handle on a session that exists, without asking the server. */
  session(id: string): Session {
    return new Session(this.transport, id);
  }

  sessions(labels?: Selector): Promise<api.Session[]> {
    return this.transport.every("sessions", "/sessions", { label: selectors(labels) });
  }

  /** Deletes the sessions that have all the labels, and gives their ids. */
  async deleteSessions(labels: Selector): Promise<string[]> {
    const query = { label: selectors(labels) };
    return (await this.transport.call<api.Deleted>("DELETE", "/sessions", { query })).deleted;
  }

  /** Runs a command in a fresh session that is then removed. */
  exec(command: Command, options: Allowing<Omit<api.OneShot, "command" | "argv">> = {}): Promise<api.ExecResult> {
    return this.transport.call("POST", "/exec", { json: { ...commandFields(command), ...withEgress(options) } });
  }

  snapshots(session?: string): Promise<api.Snapshot[]> {
    return this.transport.every("snapshots", "/snapshots", { session });
  }

  getSnapshot(snapshot: api.Snapshot | string): Promise<api.Snapshot> {
    return this.transport.call("GET", snapshotPath(snapshot));
  }

  deleteSnapshot(snapshot: api.Snapshot | string): Promise<void> {
    return this.transport.call("DELETE", snapshotPath(snapshot));
  }

  async forkSnapshot(
    snapshot: api.Snapshot | string,
    count = 1,
    options: Allowing<Omit<api.Fork, "count">> = {},
  ): Promise<Sessions> {
    const json = { count, ...withEgress(options) };
    return forksOf(this.transport, await this.transport.call("POST", `${snapshotPath(snapshot)}/fork`, { json }));
  }

  images(): Promise<api.Image[]> {
    return this.transport.every("images", "/images");
  }

  /** Builds an image and its template while the stream is read. The last event has the image. */
  buildImage(request: api.BuildImage): Promise<Stream<api.BuildEvent>> {
    return this.transport.stream("POST", "/images", { json: request });
  }

  /** Imports what `docker save` or `exportImage` wrote, an OCI layout as a tar archive, or a disk. */
  importImage(
    name: string,
    content: Content,
    query?: {
      cpus?: number;
      memory_mb?: number;
      firmware?: "bios" | "uefi";
      virtio?: boolean;
      width?: number;
      height?: number;
      ready_port?: number;
      clock_url?: string;
      clock_body?: string;
    },
  ): Promise<Stream<api.BuildEvent>> {
    return this.transport.stream("PUT", `/images/${segment(name)}`, { query, content });
  }

  /** Saves an image in the format of `docker save`. */
  exportImage(name: string, local: string): Promise<void> {
    return save(this.transport, `/images/${segment(name)}/archive`, local);
  }

  deleteImage(name: string): Promise<void> {
    return this.transport.call("DELETE", `/images/${segment(name)}`);
  }

  secrets(): Promise<api.Secret[]> {
    return this.transport.every("secrets", "/secrets");
  }

  setSecret(name: string, value: string, use?: Omit<api.SetSecret, "value">): Promise<api.Secret> {
    return this.transport.call("PUT", `/secrets/${segment(name)}`, { json: { value, ...use } });
  }

  deleteSecret(name: string): Promise<void> {
    return this.transport.call("DELETE", `/secrets/${segment(name)}`);
  }

  recordings(): Promise<api.Recording[]> {
    return this.transport.every("recordings", "/recordings");
  }

  volumes(name?: string): Promise<api.Volume[]> {
    return this.transport.every("volumes", "/volumes", { name });
  }

  /** Saves a version, by default the latest, as a tar archive. */
  saveVolume(name: string, local: string, query?: { version?: number }): Promise<void> {
    return save(this.transport, `/volumes/${segment(name)}`, local, query);
  }

  deleteVolume(name: string, query?: { version?: number }): Promise<void> {
    return this.transport.call("DELETE", `/volumes/${segment(name)}`, { query });
  }
}
