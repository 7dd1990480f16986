/** Run code in vmctl's microVM sandboxes. Each call is one method of `vmctl rpc`. */
/// <reference lib="esnext.disposable" preserve="true" />
import { Connection } from "./connection.js";
import type * as t from "./types.js";
import { VmctlError } from "./types.js";

export * from "./types.js";

const PROTOCOL = 1;

type Data = string | { base64: string };

interface End {
  status: number;
  timed_out: boolean;
  notices: string[];
}

function encode(data: string | Uint8Array | undefined): Data | undefined {
  return data instanceof Uint8Array ? { base64: Buffer.from(data).toString("base64") } : data;
}

function decode(data: Data): Buffer {
  return typeof data === "string" ? Buffer.from(data) : Buffer.from(data.base64, "base64");
}

function exitOf({ status, timed_out, notices }: End): t.Exit {
  return { status, timedOut: timed_out, notices };
}

function commandParams(command: t.Command): object {
  return typeof command === "string" ? { command } : { argv: command };
}

function ignoreGone(error: unknown): void {
  if (!(error instanceof VmctlError && ["not-found", "closed"].includes(error.kind))) throw error;
}

export class Client {
  private constructor(private readonly connection: Connection) {}

  /** Starts `vmctl rpc`. */
  static async connect(options: t.ClientOptions = {}): Promise<Client> {
    const client = new Client(new Connection(options));
    await client.call("hello", { protocol: PROTOCOL }).catch(async (error: unknown) => {
      await client.close();
      throw error;
    });
    return client;
  }

  /** Any method of the protocol. */
  call<T = unknown>(method: string, params: object = {}, signal?: AbortSignal): Promise<T> {
    return this.connection.request(method, params, signal) as Promise<T>;
  }

  async sandbox(options: t.SandboxOptions = {}): Promise<Sandbox> {
    return new Sandbox(this, (await this.call<{ id: string }>("sandbox.create", options)).id);
  }

  /** Keeps that many VMs started, and resolves once they are. */
  async keepReady(size: number, options: t.MachineOptions = {}): Promise<void> {
    await this.call("pool.keep", { size, ...options });
  }

  /** Removes every sandbox. */
  close(): Promise<void> {
    return this.connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

export class Sandbox {
  constructor(
    readonly client: Client,
    readonly id: string,
  ) {}

  /** Any method of the protocol that takes a VM. */
  call<T = unknown>(method: string, params: object = {}, signal?: AbortSignal): Promise<T> {
    return this.client.call<T>(method, { vm: this.id, ...params }, signal);
  }

  async exec(command: t.Command, options: t.ExecOptions = {}): Promise<t.Result> {
    const { signal, input, ...others } = options;
    const end = await this.call<End & { stdout: Data; stderr: Data; truncated: boolean }>(
      "exec",
      { ...commandParams(command), ...others, input: encode(input) },
      signal,
    );
    const [stdoutBytes, stderrBytes] = [decode(end.stdout), decode(end.stderr)];
    const [stdout, stderr] = [stdoutBytes.toString(), stderrBytes.toString()];
    return { ...exitOf(end), stdout, stderr, stdoutBytes, stderrBytes, truncated: end.truncated };
  }

  async spawn(command: t.Command, options: t.SpawnOptions = {}): Promise<Process> {
    const params = { ...commandParams(command), ...options };
    const { process } = await this.call<{ process: number }>("process.start", params);
    return new Process(this.client, process);
  }

  async readFile(path: string, options: t.ReadOptions = {}): Promise<Buffer> {
    return decode((await this.call<{ data: Data }>("file.read", { path, ...options })).data);
  }

  async writeFile(
    path: string,
    data: string | Uint8Array,
    options: t.WriteOptions = {},
  ): Promise<void> {
    await this.call("file.write", { path, data: encode(data), ...options });
  }

  async listFiles(path = ".", options: { root?: boolean } = {}): Promise<t.Entry[]> {
    type Listed = Omit<t.Entry, "name"> & { name: Data };
    const entries = await this.call<Listed[]>("file.list", { path, ...options });
    return entries.map((entry) => ({ ...entry, name: decode(entry.name).toString() }));
  }

  async snapshot(name: string): Promise<void> {
    await this.call("snapshot.save", { name });
  }

  async restore(name: string): Promise<void> {
    await this.call("snapshot.restore", { name });
  }

  async fork(): Promise<Sandbox> {
    return new Sandbox(this.client, (await this.call<{ id: string }>("sandbox.fork")).id);
  }

  /** Stops the sandbox and deletes it, unless it is gone already. */
  async stop(): Promise<void> {
    await this.call("sandbox.remove").catch(ignoreGone);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}

/** Iterate over it for its output, which waits in the guest until then. */
export class Process {
  private exit: t.Exit | undefined;

  constructor(
    private readonly client: Client,
    private readonly process: number,
  ) {}

  private call<T>(method: string, params: object = {}): Promise<T> {
    return this.client.call<T>(method, { process: this.process, ...params });
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<t.Chunk, t.Exit> {
    type Read = { exit: End } | { stream: t.Chunk["stream"]; data: Data };
    while (!this.exit) {
      const read = await this.call<Read>("process.read");
      if ("exit" in read) this.exit = exitOf(read.exit);
      else yield { stream: read.stream, data: decode(read.data) };
    }
    return this.exit;
  }

  /** Drops the output that has not been read. */
  async wait(): Promise<t.Exit> {
    for (const output = this[Symbol.asyncIterator](); ; ) {
      const next = await output.next();
      if (next.done) return next.value;
    }
  }

  /** Await each write before the next: calls that overlap run in any order. */
  async write(data: string | Uint8Array): Promise<void> {
    await this.call("process.write", { data: encode(data) });
  }

  async endInput(): Promise<void> {
    await this.call("process.write", { end: true });
  }

  async signal(name = "TERM"): Promise<void> {
    await this.call("process.signal", { signal: name });
  }

  /** Hangs up on the command if it is still running. */
  async close(): Promise<void> {
    await this.call("process.close").catch(ignoreGone);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
